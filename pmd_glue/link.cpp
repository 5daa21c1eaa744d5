#include "pmd_glue/link.hpp"

#include <arpa/inet.h>

#include <charconv>
#include <optional>

#include <fmt/format.h>

#include "pmd_glue/dpdk_link.hpp"
#include "pmd_glue/socket_link.hpp"

namespace tagwire::pmd_glue {
namespace {

LinkError bad_option(const LinkOptions& options, const std::string& problem) {
  return {LinkError::Kind::configuration, options.link, problem};
}

struct Prefixed {
  std::uint32_t ip = 0;
  std::optional<unsigned> prefix;
};

Prefixed parse_address(const LinkOptions& options, const std::string& text, std::string_view example) {
  if (text.empty()) return {};
  const std::size_t slash = text.find('/');
  in_addr address{};
  std::optional<unsigned> prefix;
  bool valid = inet_pton(AF_INET, text.substr(0, slash).c_str(), &address) == 1;
  if (slash != std::string::npos) {
    const auto [end, error] = std::from_chars(&text[slash + 1], text.data() + text.size(), prefix.emplace());
    valid = valid && error == std::errc() && end == text.data() + text.size() && prefix <= 32U;
  }
  if (!valid)
    throw bad_option(options, fmt::format("'{}' is not an IPv4 address; write it as {}", text, example));
  return {ntohl(address.s_addr), prefix};
}

void check_range(const LinkOptions& options, std::string_view what, std::uint32_t value, std::uint32_t lowest,
                 std::uint32_t highest) {
  if (value == 0 || (value >= lowest && value <= highest)) return;
  throw bad_option(options,
                   fmt::format("{} {} is out of range; give {} to {}", what, value, lowest, highest));
}

// Nothing without a gateway.
std::vector<Route> routes_for(const LinkOptions& options, const Prefixed& own) {
  const std::uint32_t gateway = parse_address(options, options.gateway, "192.0.2.254").ip;
  if (gateway == 0) return {};
  if (!own.prefix)
    throw bad_option(options, "a gateway needs an address with a prefix; give one such as 192.0.2.1/24");
  const std::uint32_t mask = mask_of(*own.prefix);
  if ((gateway & mask) != (own.ip & mask) || gateway == own.ip) {
    throw bad_option(options, fmt::format("gateway {} is not another host of {}; check both", options.gateway,
                                          options.address));
  }
  return {{.network = own.ip & mask, .mask = mask}, {.gateway = gateway}};
}

std::unique_ptr<Medium> open_medium(const LinkOptions& options, std::uint32_t ip) {
  const std::size_t colon = options.link.find(':');
  const std::string kind = options.link.substr(0, colon);
  const MediumOptions medium{.link = options.link,
                             .argument = colon == std::string::npos ? "" : options.link.substr(colon + 1),
                             .ip = ip,
                             .mtu = options.mtu,
                             .tagged = options.vlan != 0};
  if (!medium.argument.empty()) {
    if (kind == "memif") return open_memif(medium);
    if (kind == "af_packet") return open_af_packet(medium);
    if (kind == "vdev") return open_vdev(medium);
  }
  throw bad_option(options,
                   "this version has no such link; use udp, memif:PATH, af_packet:IFACE or vdev:STRING");
}

}  // namespace

std::unique_ptr<Link> Link::open(const LinkOptions& options) {
  check_range(options, "MTU", options.mtu, kMinMtu, kMaxMtu);
  check_range(options, "DSCP", options.dscp, 0, 63);
  check_range(options, "VLAN", options.vlan, 1, 4094);
  const Prefixed own = parse_address(options, options.address, "192.0.2.1/24");
  const auto dscp = static_cast<std::uint8_t>(options.dscp);
  if (options.link == "udp") {
    if (options.vlan == 0 && options.gateway.empty()) return make_socket_link(own.ip, options.mtu, dscp);
    throw bad_option(
        options, "the kernel chooses this link's gateway and VLAN; set them with `ip`, or use a DPDK link");
  }
  std::vector<Route> routes = routes_for(options, own);
  std::unique_ptr<Medium> medium = open_medium(options, own.ip);
  if (!routes.empty()) medium->routes = std::move(routes);
  return make_dpdk_link(options.link, std::move(medium), static_cast<std::uint16_t>(options.vlan), dscp);
}

}  // namespace tagwire::pmd_glue
