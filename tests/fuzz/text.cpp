// What users type or store: key files, allow-lists, addresses and link options.
#include "engine/base/text.hpp"

#include "engine/runtime/address.hpp"
#include "engine/runtime/key_file.hpp"
#include "pmd_glue/link.hpp"
#include "tests/fuzz/input.hpp"

namespace tagwire::fuzz {
namespace {

template <class Parse>
void expect_value_or_one_line(Parse parse) {
  try {
    parse();
  } catch (const Error& error) {
    require(std::ranges::none_of(std::string_view(error.what()),
                                 [](char each) { return each >= 0 && each < ' '; }),
            "an error is one line of text");
  } catch (const pmd_glue::LinkError& error) {
    require(error.kind == pmd_glue::LinkError::Kind::configuration, "nothing is opened");
  }
}

}  // namespace

void run(Input& input) {
  const runtime::KeyKind& kind = input.byte() % 2 == 0 ? runtime::kClusterKey : runtime::kPublicKey;
  // Pieces that chance would take long to find.
  const std::array<std::string, 6> words{
      std::string(kind.prefix), std::string(32, 'a'), "\xef\xbb\xbf", "192.0.2.1", "fd00::2", "fe80::2%lo"};
  std::string text;
  for (const std::byte each : input.bytes()) {
    const auto index = static_cast<std::size_t>(each) - 1;
    text += index < words.size() ? words[index] : std::string(1, static_cast<char>(each));
  }

  require(base::printable(base::printable(text)) == base::printable(text), "printable text stays as it is");
  expect_value_or_one_line(
      [&] { require(runtime::parse_keys(text, "file", kind).size() <= kind.most, "keys are bounded"); });
  expect_value_or_one_line([&] { runtime::parse_allow_list(text, "file"); });
  expect_value_or_one_line([&] {
    runtime::parse_allow_list(std::string(runtime::kPublicKey.prefix) + words[1] + words[1] + text, "file");
  });
  expect_value_or_one_line([&] {
    // Only a host that is numeric, or that cannot be a name, is safe from being looked up.
    const std::string_view host = runtime::AddressText(text).host;
    if (text.find('\0') != std::string::npos ||
        (!Ip::parse(host) && host.find(':') == std::string_view::npos))
      return;
    const Address address = Address::parse(text);
    require(Address::parse(address.to_string()) == address, "an address reads back as it was written");
  });
  expect_value_or_one_line([&] { pmd_glue::Link::check({.link = "udp:" + text}); });
  // The host is fixed, since any other would be looked up.
  expect_value_or_one_line([&] {
    require(text.find('@') != std::string::npos || Address::parse("127.0.0.1:" + text).port != 0,
            "a port is not 0");
  });
  const std::size_t split = std::min(text.find(' '), text.size());
  expect_value_or_one_line([&] {
    std::vector<std::string> rule{"ingress",   "pattern", "eth",  "/",   "ipv4", "src", "is",
                                  "192.0.2.1", "/",       "udp",  "dst", "is",   "9",   "/",
                                  "end",       "actions", "drop", "/",   "end"};
    if (split % 3 == 1) std::tie(rule[4], rule[7]) = std::pair("ipv6", words[4]);
    rule[text.size() % rule.size()] = text.substr(0, split);
    rule.resize(rule.size() - (split % 4));
    require(!pmd_glue::FlowRule::parse(rule).to_string().empty(), "a rule can be listed");
  });
  expect_value_or_one_line([&] {
    pmd_glue::Link::open({.link = "none",
                          .address = text.substr(0, split),
                          .gateway = text.substr(std::min(split + 1, text.size()))});
  });
}

}  // namespace tagwire::fuzz
