// Parses flow rules from an operator's words, and prints them.
#include "pmd_glue/flow_rule.hpp"

#include <arpa/inet.h>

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
  std::uint32_t address() {
    in_addr value{};
    if (words_.empty() || inet_pton(AF_INET, words_.front().c_str(), &value) != 1) fail("an IPv4 address");
    skip(words_.front());
    return ntohl(value.s_addr);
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

std::string address_field(const char* name, std::optional<std::uint32_t> ip) {
  return ip ? fmt::format(" {} is {}.{}.{}.{}", name, *ip >> 24, (*ip >> 16) & 0xff, (*ip >> 8) & 0xff,
                          *ip & 0xff)
            : "";
}

std::string port_field(const char* name, std::optional<std::uint16_t> port) {
  return port ? fmt::format(" {} is {}", name, *port) : "";
}

}  // namespace

FlowRule FlowRule::parse(std::span<const std::string> words) {
  RuleWords in(words);
  FlowRule rule;
  if (in.skip("priority")) rule.priority = in.number();
  in.expect({"ingress", "pattern", "eth", "/", "ipv4"});
  in.fields(rule.source_ip, rule.destination_ip, &RuleWords::address);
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
  return fmt::format("{}ingress pattern eth / ipv4{}{} / udp{}{} / end actions {} / end",
                     priority != 0 ? fmt::format("priority {} ", priority) : "",
                     address_field("src", source_ip), address_field("dst", destination_ip),
                     port_field("src", source_port), port_field("dst", destination_port),
                     queue ? fmt::format("queue index {}", *queue) : "drop");
}

}  // namespace tagwire::pmd_glue
