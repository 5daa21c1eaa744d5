// Takes a shared interface's addresses, MTU and routes, and watches its state.
#include "pmd_glue/drivers/shared_port_driver.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>

#include <fmt/format.h>

#include "pmd_glue/net/ethtool.hpp"
#include "pmd_glue/net/own_addresses.hpp"

namespace tagwire::pmd_glue {

SharedPortDriver::SharedPortDriver(const DriverOptions& options, std::string name, std::uint32_t largest_mtu)
    : PortDriver(options), link_(options.link), name_(std::move(name)) {
  find_interface();
  if (!UniqueFd(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0))) {
    throw error(
        "a packet socket needs CAP_NET_RAW; run as root, or give the program `setcap "
        "cap_net_raw,cap_ipc_lock+ep`");
  }
  if (name_.find_first_of(",=[]") != std::string::npos)
    throw error("DPDK cannot take this name; rename the interface");
  mtu = options.mtu != 0 ? options.mtu : std::clamp(interface_.mtu, kMinMtu, largest_mtu);
  require_fit();
  choose_addresses(options);
  join_group();
}

void SharedPortDriver::find_interface() {
  interfaces_ = kernel_.interfaces();
  const auto found = std::ranges::find(interfaces_, name_, &Interface::name);
  if (found == interfaces_.end()) throw error("there is no such interface; `ip link` lists them");
  interface_ = *found;
  interface_index = interface_.index;
  mac_ = interface_.mac;
}

void SharedPortDriver::require_fit() const {
  if (!interface_.up)
    throw error(fmt::format("the interface is down; run `ip link set {} up`", name_), LinkError::Kind::down);
  if (mtu > interface_.mtu) {
    throw error(fmt::format("MTU {} is above the interface's {}; lower it, or run `ip link set {} mtu {}`",
                            mtu, interface_.mtu, name_, mtu),
                LinkError::Kind::configuration);
  }
  // Only a VLAN interface opens a NIC's filter.
  const auto opens_filter = [&](const Interface& each) {
    return each.parent == interface_index && each.vlan == vlan;
  };
  if (vlan != 0 && interface_.kind != "vlan" && !interface_.promiscuous && is_on(name_, "rx-vlan-filter") &&
      std::ranges::none_of(interfaces_, opens_filter)) {
    throw error(fmt::format(
        "the NIC drops the frames of VLAN {1}; run `ip link add link {0} name vlan{1} up type vlan id {1}`",
        name_, vlan));
  }
}

void SharedPortDriver::choose_addresses(const DriverOptions& options) {
  follows_interface_ = !options.ip;
  addresses.add(options.ip);
  for (const OwnAddress& own : own_addresses(kernel_, {.interface = name_})) {
    if (follows_interface_ && !own.ip.is_link_local() && (own.ip.is_v4() || mtu >= kMinIpv6Mtu))
      addresses.add(own.ip);
    if (own.ip.is_link_local() && !addresses.link_local) addresses.link_local = own.ip.with_scope(0);
    if (own.ip == addresses.for_peer(own.ip)) networks.emplace_back(own.ip, own.length);
  }
  if (!addresses.first()) {
    const auto master = std::ranges::find(interfaces_, interface_.master, &Interface::index);
    throw error(
        master != interfaces_.end()
            ? fmt::format("the interface is a member of {}; name that in the link", master->name)
            : "the interface has no IP address; add one with `ip address add`, or give one with --address",
        master != interfaces_.end() ? LinkError::Kind::configuration : LinkError::Kind::no_address);
  }
  // The interface's addresses and routes are those of its untagged network.
  owns_address = options.vlan != 0 || !interface_.has(addresses.first());
}

// This opens the NIC's filter, and tells a switch that snoops on multicast.
void SharedPortDriver::join_group() {
  if (!owns_address || !addresses.v6) return;
  membership_ = UniqueFd(socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const ipv6_mreq group{std::bit_cast<in6_addr>(solicited_node(addresses.v6).octets()),
                        static_cast<unsigned>(interface_index)};
  setsockopt(membership_.get(), IPPROTO_IPV6, IPV6_JOIN_GROUP, &group, sizeof group);
}

void SharedPortDriver::reopen() {
  find_interface();
  require_fit();
  for (const Ip& ip : {addresses.v4, addresses.v6}) {
    if (ip && !owns_address && !interface_.has(ip))
      throw error("the interface does not have " + ip.to_string());
  }
  join_group();
  open_again();
  watches_ = 0;
}

void SharedPortDriver::describe(LinkStatus& status) const {
  status.interface = name_;
  status.interface_mtu = kernel_.mtu_of(name_);
}

std::optional<Mac> SharedPortDriver::permanent_neighbour(const Ip& ip) const {
  const std::scoped_lock lock(permanent_mutex_);
  const auto found = std::ranges::find(permanent_, ip, &Station::ip);
  return found != permanent_.end() ? std::optional(found->mac) : std::nullopt;
}

// The kernel does not announce every change, such as that of a NIC's channels.
const char* SharedPortDriver::watch() {
  constexpr unsigned kWatchesPerLook = 10;
  const bool due = watches_++ % kWatchesPerLook == 0;
  const bool changed = kernel_changes_.take();
  if (changed) ++routes_version;
  const char* const fault = changed || due ? look() : nullptr;
  set_carrier(fault == nullptr && interface_.carrier);
  return fault;
}

const char* SharedPortDriver::look() {
  interfaces_ = kernel_.interfaces();
  const auto found = std::ranges::find(interfaces_, interface_index, &Interface::index);
  if (found == interfaces_.end()) return "its interface has been deleted";
  interface_ = *found;
  {
    std::vector<Station> permanent =
        vlan == 0 ? kernel_.permanent_neighbours(interface_index) : std::vector<Station>();
    const std::scoped_lock lock(permanent_mutex_);
    permanent_.swap(permanent);
  }
  const auto replaced = [&](const Ip& ip) {
    return ip && !interface_.has(ip) &&
           std::ranges::any_of(interface_.addresses, [&](const Interface::Address& own) {
             return own.usable && own.ip.is_v4() == ip.is_v4() && !own.ip.is_link_local();
           });
  };
  if (follows_interface_ && (replaced(addresses.v4) || replaced(addresses.v6)))
    return "its interface has another address now";
  return interface_.mac != mac_ ? "its interface has another MAC address now" : review();
}

}  // namespace tagwire::pmd_glue
