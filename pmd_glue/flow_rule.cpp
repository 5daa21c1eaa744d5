// Parses flow rules from an operator's words, and prints them.
#include "pmd_glue/flow_rule.hpp"

#include <charconv>

#include <fmt/format.h>

#include "pmd_glue/link.hpp"

namespace tagwire::pmd_glue {
namespace {

class RuleWords {
 public:
  explicit RuleWords(std::span<const std::string> words) : words_(words) {}

  bool skip(std::string_view word) {
    if (words_.empty() || words_.front() != word) return false;
    words_ = words_.subspan(1);
    return true;
  }
  void expect(std::initializer_list<std::string_view> words) {
    for (const std::string_view word : words) {
      if (!skip(word)) fail(fmt::format("'{}'", word));
    }
  }
  void expect_end() const {
    if (!words_.empty()) fail("nothing");
  }
  std::uint16_t number() {
    const std::string_view word = words_.empty() ? "" : std::string_view(words_.front());
    std::uint16_t value = 0;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
    if (error != std::errc() || end != word.end()) fail("a number up to 65535");
    skip(word);
    return value;
  }
  template <bool kV4>
  Ip address() {
    const auto ip = words_.empty() ? std::nullopt : Ip::parse(words_.front());
    if (!ip || ip->is_v4() != kV4) fail(kV4 ? "an IPv4 address" : "an IPv6 address");
    skip(words_.front());
    return ip->with_scope(0);
  }
  // `src is X` and `dst is X`, in any order.
  template <class T>
  void fields(std::optional<T>& source, std::optional<T>& destination, T (RuleWords::*read)()) {
    while (auto* field = skip("src") ? &source : (skip("dst") ? &destination : nullptr)) {
      expect({"is"});
      *field = (this->*read)();
    }
  }

 private:
  [[noreturn]] void fail(const std::string& wanted) const {
    throw LinkError(LinkError::Kind::configuration, "flow",
                    fmt::format("{} was expected {}; write it as `{}`", wanted,
                                words_.empty() ? "at the end" : "at '" + words_.front() + "'",
                                FlowRule{.destination_port = 14791, .queue = 0}.to_string()));
  }

  std::span<const std::string> words_;
};

std::string address_field(const char* name, const std::optional<Ip>& ip) {
  return ip ? fmt::format(" {} is {}", name, ip->to_string()) : "";
}

std::string port_field(const char* name, std::optional<std::uint16_t> port) {
  return port ? fmt::format(" {} is {}", name, *port) : "";
}

}  // namespace

FlowRule FlowRule::parse(std::span<const std::string> words) {
  RuleWords in(words);
  FlowRule rule;
  if (in.skip("priority")) rule.priority = in.number();
  in.expect({"ingress", "pattern", "eth", "/"});
  rule.ipv6 = in.skip("ipv6");
  if (!rule.ipv6) in.expect({"ipv4"});
  in.fields(rule.source_ip, rule.destination_ip,
            rule.ipv6 ? &RuleWords::address<false> : &RuleWords::address<true>);
  in.expect({"/", "udp"});
  in.fields(rule.source_port, rule.destination_port, &RuleWords::number);
  in.expect({"/", "end", "actions"});
  if (!in.skip("drop")) {
    in.expect({"queue", "index"});
    rule.queue = in.number();
  }
  in.expect({"/", "end"});
  in.expect_end();
  return rule;
}

std::string FlowRule::to_string() const {
  return fmt::format("{}ingress pattern eth / ipv{}{}{} / udp{}{} / end actions {} / end",
                     priority != 0 ? fmt::format("priority {} ", priority) : "", ipv6 ? 6 : 4,
                     address_field("src", source_ip), address_field("dst", destination_ip),
                     port_field("src", source_port), port_field("dst", destination_port),
                     queue ? fmt::format("queue index {}", *queue) : "drop");
}

}  // namespace tagwire::pmd_glue
