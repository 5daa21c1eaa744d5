#include "pmd_glue/link.hpp"

#include <arpa/inet.h>

#include <charconv>

#include <fmt/format.h>

#include "pmd_glue/dpdk_link.hpp"
#include "pmd_glue/socket_link.hpp"

namespace tagwire::pmd_glue {
namespace {

LinkError bad_option(const LinkOptions& options, const std::string& problem) {
  return {LinkError::Kind::configuration, options.link, problem};
}

// Every peer is taken to be on the link, so the prefix is only checked.
std::uint32_t parse_address(const LinkOptions& options) {
  const std::string& text = options.address;
  if (text.empty()) return 0;
  const std::size_t slash = text.find('/');
  in_addr address{};
  bool valid = inet_pton(AF_INET, text.substr(0, slash).c_str(), &address) == 1;
  if (slash != std::string::npos) {
    unsigned prefix = 0;
    const auto [end, error] = std::from_chars(&text[slash + 1], text.data() + text.size(), prefix);
    valid = valid && error == std::errc() && end == text.data() + text.size() && prefix <= 32;
  }
  if (!valid)
    throw bad_option(options, fmt::format("'{}' is not an IPv4 address; write it as 192.0.2.1/24", text));
  return ntohl(address.s_addr);
}

}  // namespace

std::unique_ptr<Link> Link::open(const LinkOptions& options) {
  if (options.mtu != 0 && (options.mtu < kMinMtu || options.mtu > kMaxMtu)) {
    throw bad_option(options,
                     fmt::format("MTU {} is out of range; give {} to {}", options.mtu, kMinMtu, kMaxMtu));
  }
  const std::size_t colon = options.link.find(':');
  const std::string kind = options.link.substr(0, colon);
  const MediumOptions medium{.link = options.link,
                             .argument = colon == std::string::npos ? "" : options.link.substr(colon + 1),
                             .ip = parse_address(options),
                             .mtu = options.mtu};
  if (options.link == "udp") return make_socket_link(medium.ip, medium.mtu);
  if (!medium.argument.empty()) {
    if (kind == "memif") return make_dpdk_link(options.link, open_memif(medium));
    if (kind == "af_packet") return make_dpdk_link(options.link, open_af_packet(medium));
    if (kind == "vdev") return make_dpdk_link(options.link, open_vdev(medium));
  }
  throw bad_option(options,
                   "this version has no such link; use udp, memif:PATH, af_packet:IFACE or vdev:STRING");
}

}  // namespace tagwire::pmd_glue
