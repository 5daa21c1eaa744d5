// Checks a link's options, and picks the driver that the link's name asks for.
#include <optional>

#include <fmt/format.h>

#include "pmd_glue/dpdk/dpdk_link.hpp"
#include "pmd_glue/drivers/link_group.hpp"
#include "pmd_glue/link_names.hpp"
#include "pmd_glue/socket/socket_link.hpp"

namespace tagwire::pmd_glue {
namespace {

LinkError bad_option(const LinkOptions& options, const std::string& problem) {
  return {LinkError::Kind::configuration, options.link, problem};
}

Prefix parse_address(const LinkOptions& options, const std::string& text, std::string_view examples) {
  if (text.empty()) return {};
  if (const auto prefix = Prefix::parse(text); prefix && !prefix->ip().is_multicast()) return *prefix;
  throw bad_option(options, fmt::format("'{}' is not a host's IP address; write it as {}", text, examples));
}

void check_range(const LinkOptions& options, std::string_view what, std::uint32_t value, std::uint32_t lowest,
                 std::uint32_t highest) {
  if (value == 0 || (value >= lowest && value <= highest)) return;
  throw bad_option(options,
                   fmt::format("{} {} is out of range; give {} to {}", what, value, lowest, highest));
}

// Nothing without a gateway.
std::vector<Route> routes_for(const LinkOptions& options, const Prefix& own) {
  const Ip gateway = parse_address(options, options.gateway, "192.0.2.254 or fe80::1").ip();
  if (!gateway) return {};
  if (options.address.find('/') == std::string::npos)
    throw bad_option(options, "a gateway needs an address with a prefix; give one such as 192.0.2.1/24");
  const bool on_link = own.contains(gateway) || (gateway.is_link_local() && !own.ip().is_v4());
  if (!on_link || gateway == own.ip()) {
    throw bad_option(options, fmt::format("gateway {} is not another host of {}; check both", options.gateway,
                                          options.address));
  }
  return {{own}, {{Ip({0xfe, 0x80}), 64}}, {{gateway, 0}, gateway}};
}

NetworkChoice network_for(const LinkOptions& options) {
  if (options.link == "udp") return {};
  if (const auto choice = NetworkChoice::parse(options.link.substr(4))) return *choice;
  throw bad_option(options, "that is no interface or prefix; write it as udp:eth1 or udp:10.1.0.0/16");
}

using OpenDriver = std::unique_ptr<PortDriver> (*)(const DriverOptions&);

OpenDriver opener_for(const LinkOptions& options) {
  constexpr std::array<std::pair<std::string_view, OpenDriver>, 5> kKinds{{{"pci:", open_pci},
                                                                           {"af_xdp:", open_af_xdp},
                                                                           {"af_packet:", open_af_packet},
                                                                           {"memif:", open_memif},
                                                                           {"vdev:", open_vdev}}};
  for (const auto& [prefix, opener] : kKinds) {
    if (options.link.starts_with(prefix) && options.link != prefix) return opener;
  }
  throw bad_option(options,
                   "there is no such link; use pci:BDF, af_xdp:IFACE, af_packet:IFACE, memif:PATH, "
                   "vdev:STRING, udp, udp:IFACE, udp:PREFIX or daemon");
}

void check_group(const LinkOptions& options, const std::vector<LinkOptions>& members) {
  if (members.size() > kMaxLinks)
    throw bad_option(options, fmt::format("it has {} links; give at most {}", members.size(), kMaxLinks));
  for (const LinkOptions& member : members) {
    if (member.link.empty() || member.link == "udp" || member.link.starts_with("daemon"))
      throw bad_option(options,
                       "each of several links must name its own NIC; write them as udp:eth0+udp:eth1");
    const auto nic_of = [](const LinkOptions& each) { return each.link.substr(each.link.find(':') + 1); };
    if (std::ranges::count(members, nic_of(member), nic_of) > 1)
      throw bad_option(options, nic_of(member) + " is named twice; give each link another NIC");
    if (!member.address.empty() && std::ranges::count(members, member.address, &LinkOptions::address) > 1)
      throw bad_option(options, member.address + " is given twice; give each link an address of its own");
    Link::check(member);
  }
}

}  // namespace

std::vector<LinkOptions> LinkOptions::each() const {
  const std::vector<std::string> names = split_links(link);
  if (names.size() == 1) return {*this};
  const std::vector<std::string> addresses = split_links(address);
  const std::vector<std::string> gateways = split_links(gateway);
  if (std::max(addresses.size(), gateways.size()) > names.size())
    throw bad_option(*this,
                     "it has more addresses or gateways than links; give one for each, in the same order");
  std::vector<LinkOptions> members(names.size(), *this);
  for (std::size_t index = 0; index < names.size(); ++index) {
    members[index].link = names[index];
    members[index].address = index < addresses.size() ? addresses[index] : "";
    members[index].gateway = index < gateways.size() ? gateways[index] : "";
  }
  return members;
}

void Link::check(const LinkOptions& options) {
  if (const std::vector<LinkOptions> members = options.each(); members.size() > 1)
    return check_group(options, members);
  check_range(options, "MTU", options.mtu, kMinMtu, kMaxMtu);
  check_range(options, "DSCP", options.dscp, 0, 63);
  check_range(options, "VLAN", options.vlan, 1, 4094);
  if (options.cpus.empty() || options.cpus.size() > kMaxCores)
    throw bad_option(options,
                     fmt::format("it cannot have {} cores; give 1 to {}", options.cpus.size(), kMaxCores));
  const Prefix own = parse_address(options, options.address, "192.0.2.1/24 or fd00::1/64");
  if (own.ip() && !own.ip().is_v4()) check_range(options, "for IPv6, MTU", options.mtu, kMinIpv6Mtu, kMaxMtu);
  if (!is_udp(options.link)) {
    routes_for(options, own);
    opener_for(options);
  } else if (options.vlan != 0 || !options.gateway.empty()) {
    throw bad_option(
        options, "the kernel chooses this link's gateway and VLAN; set them with `ip`, or use a DPDK link");
  } else {
    network_for(options);
  }
}

std::vector<std::unique_ptr<Link>> Link::open(const LinkOptions& options) {
  check(options);
  if (std::vector<LinkOptions> members = options.each(); members.size() > 1)
    return open_group(std::move(members));
  const Prefix own = parse_address(options, options.address, "");
  const auto dscp = static_cast<std::uint8_t>(options.dscp);
  if (is_udp(options.link)) {
    const auto home = std::make_shared<SocketHome>(options.link, own.ip(), network_for(options), options.mtu);
    std::vector<std::unique_ptr<Link>> links(options.cpus.size());
    for (auto& link : links) link = make_socket_link(home, dscp);
    return links;
  }
  const DriverOptions chosen{.link = options.link,
                             .argument = options.link.substr(options.link.find(':') + 1),
                             .ip = own.ip(),
                             .mtu = options.mtu,
                             .vlan = static_cast<std::uint16_t>(options.vlan),
                             .cpus = options.cpus,
                             .spin = options.spin};
  std::unique_ptr<PortDriver> driver = opener_for(options)(chosen);
  if (!options.gateway.empty()) driver->routes = routes_for(options, own);
  if (own.ip() && !own.is_one_address()) driver->networks.push_back(own);
  return make_dpdk_links(chosen, std::move(driver), dscp);
}

}  // namespace tagwire::pmd_glue
