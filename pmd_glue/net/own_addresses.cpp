// Tells NICs from tunnels and the bridges of containers, and finds the interfaces with a default route.
#include "pmd_glue/net/own_addresses.hpp"

#include <net/if.h>

#include <algorithm>
#include <map>

namespace tagwire::pmd_glue {
namespace {

using Reach = OwnAddress::Reach;

bool is_one_of(std::string_view kind, std::initializer_list<std::string_view> kinds) {
  return std::ranges::count(kinds, kind) > 0;
}

Reach reach_of(const Interface& interface, bool has_default_route, std::span<const Interface> all) {
  if (interface.loopback) return Reach::loopback;
  if (!interface.carrier) return Reach::no_carrier;
  if (is_one_of(interface.kind, {"tun", "wireguard", "ovpn", "vxlan", "geneve", "gre", "gretap", "ip6gre",
                                 "ip6gretap", "ipip", "ip6tnl", "sit", "vti", "vti6", "xfrm"}))
    return Reach::tunnel;
  if (has_default_route) return Reach::default_route;
  const auto is_uplink = [&](const Interface& port) {
    return port.master == interface.index && is_one_of(port.kind, {"", "bond", "team", "vlan"});
  };
  const bool closed =
      interface.kind == "dummy" || (interface.kind == "bridge" && std::ranges::none_of(all, is_uplink));
  return closed ? Reach::containers : Reach::network;
}

}  // namespace

std::string OwnAddress::reason() const {
  switch (reach) {
    case Reach::default_route: return "it has a carrier and the default route";
    case Reach::network: return "it has a carrier, and is no tunnel or bridge of containers";
    case Reach::tunnel: return "it is a tunnel, and no NIC has a carrier and an address";
    case Reach::containers: return "it leads only to containers or guests, and nothing better has a carrier";
    case Reach::link_local: return "its interface has only a link-local address";
    case Reach::no_carrier: return "no interface with an address has a carrier";
    case Reach::loopback: break;
  }
  return "only loopback has an address";
}

std::optional<NetworkChoice> NetworkChoice::parse(std::string_view text) {
  if (const auto prefix = Prefix::parse(text)) return NetworkChoice{.prefix = prefix};
  if (text.empty() || text.size() >= IFNAMSIZ || text.find_first_of("/: ") != std::string_view::npos)
    return std::nullopt;
  return NetworkChoice{.interface = std::string(text)};
}

std::vector<OwnAddress> own_addresses(const KernelNetwork& kernel, const NetworkChoice& choice) {
  // Only a default route leads to these two, which are set aside for documentation.
  const std::array defaults{kernel.route_to(Ip::v4(0xcb007101)).value_or(KernelRoute{}).interface,
                            kernel.route_to(Ip({0x20, 0x01, 0x0d, 0xb8, 0xff, 0xff, 0xff, 0xff, 1}))
                                .value_or(KernelRoute{})
                                .interface};
  const std::vector<Interface> all = kernel.interfaces();
  std::multimap<std::tuple<Reach, bool, int, bool>, OwnAddress> ranked;
  for (const Interface& interface : all) {
    const Reach reach = reach_of(interface, std::ranges::count(defaults, interface.index) > 0, all);
    for (const auto& [ip, length, lasting, usable] : interface.addresses) {
      const OwnAddress own{ip,
                           interface.name,
                           interface.index,
                           interface.mtu,
                           interface.carrier,
                           ip.is_link_local() ? std::max(reach, Reach::link_local) : reach,
                           length};
      if (usable && choice.admits(own))
        ranked.emplace(std::tuple(own.reach, !ip.is_v4(), own.index, !lasting), own);
    }
  }
  std::vector<OwnAddress> found;
  found.reserve(ranked.size());
  for (const auto& [rank, own] : ranked) found.push_back(own);
  return found;
}

const OwnAddress* announced_address(std::span<const OwnAddress> all, const NetworkChoice& choice,
                                    const Ip& bound) {
  const auto found = std::ranges::find_if(all, [&](const OwnAddress& own) {
    // Loopback has all of 127.0.0.0/8.
    if (bound)
      return own.ip == bound ||
             (bound.is_loopback() && own.ip.is_loopback() && own.ip.is_v4() == bound.is_v4());
    // Another host has no use for a link-local address without being told the interface.
    return !own.ip.is_link_local() || !choice.interface.empty() || choice.prefix;
  });
  return found != all.end() ? &*found : nullptr;
}

}  // namespace tagwire::pmd_glue
