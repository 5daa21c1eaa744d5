// Takes a shared interface's addresses, MTU and routes, and watches its state.
#include "pmd_glue/drivers/shared_port_driver.hpp"

#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>

#include <fmt/format.h>

#include "pmd_glue/net/own_addresses.hpp"

namespace tagwire::pmd_glue {

SharedPortDriver::SharedPortDriver(const DriverOptions& options, const std::string& name)
    : probe_(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
  const auto fail = [&](const std::string& problem, LinkError::Kind kind = LinkError::Kind::system) {
    return LinkError(kind, options.link, problem);
  };
  const Interface interface = kernel_.interface(name);
  interface_index = interface.index;
  if (interface.index == 0) throw fail("there is no such interface; `ip link` lists them");
  if (!UniqueFd(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0))) {
    throw fail(
        "a packet socket needs CAP_NET_RAW; run as root, or give the program `setcap "
        "cap_net_raw,cap_ipc_lock+ep`");
  }
  if (!interface.up) throw fail(fmt::format("the interface is down; run `ip link set {} up`", name));
  if (name.find_first_of(",=[]") != std::string::npos)
    throw fail("DPDK cannot take this name; rename the interface");

  mtu = options.mtu != 0 ? options.mtu : std::clamp(interface.mtu, kMinMtu, kMaxMtu);
  if (mtu > interface.mtu) {
    throw fail(fmt::format("MTU {} is above the interface's {}; lower it, or run `ip link set {} mtu {}`",
                           mtu, interface.mtu, name, mtu),
               LinkError::Kind::configuration);
  }
  choose_addresses(options, interface);
  if (!addresses.first()) {
    throw fail("the interface has no IP address; add one with `ip address add`, or give one with --address",
               LinkError::Kind::configuration);
  }
  if (options.vlan == 0) routes = kernel_.routes(interface.index);
}

void SharedPortDriver::choose_addresses(const DriverOptions& options, const Interface& interface) {
  follows_interface_ = !options.ip;
  addresses.add(options.ip);
  for (const OwnAddress& own : own_addresses(kernel_, {.interface = interface.name})) {
    if (follows_interface_ && !own.ip.is_link_local() && (own.ip.is_v4() || mtu >= kMinIpv6Mtu))
      addresses.add(own.ip);
  }
  // The interface's addresses and routes are those of its untagged network.
  owns_address = options.vlan != 0 || !interface.has(addresses.first());
  if (!owns_address || !addresses.v6) return;
  // This opens the NIC's filter, and tells a switch that snoops on multicast.
  membership_ = UniqueFd(socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const ipv6_mreq group{std::bit_cast<in6_addr>(solicited_node(addresses.v6).octets()),
                        static_cast<unsigned>(interface.index)};
  setsockopt(membership_.get(), IPPROTO_IPV6, IPV6_JOIN_GROUP, &group, sizeof group);
}

// -1 once the interface has gone.
int SharedPortDriver::flags() const {
  ifreq request{};
  request.ifr_ifindex = interface_index;
  if (ioctl(probe_.get(), SIOCGIFNAME, &request) != 0) return -1;
  return ioctl(probe_.get(), SIOCGIFFLAGS, &request) == 0 ? static_cast<unsigned short>(request.ifr_flags)
                                                          : 0;
}

void SharedPortDriver::watch() {
  constexpr unsigned kLooksPerAddressCheck = 10;
  const int now = flags();
  if (now < 0) set_broken("its interface has been deleted");
  if (now >= 0 && follows_interface_ && ++looks_ % kLooksPerAddressCheck == 0) {
    const std::vector<Interface> all = kernel_.interfaces();
    const auto interface = std::ranges::find(all, interface_index, &Interface::index);
    const auto replaced = [&](const Ip& ip) {
      return ip && !interface->has(ip) &&
             std::ranges::any_of(interface->addresses, [&](const Interface::Address& own) {
               return own.usable && own.ip.is_v4() == ip.is_v4() && !own.ip.is_link_local();
             });
    };
    if (interface != all.end() && (replaced(addresses.v4) || replaced(addresses.v6)))
      set_broken("its interface has another address now");
  }
  set_carrier(broken() == nullptr && (now & IFF_RUNNING) != 0);
}

}  // namespace tagwire::pmd_glue
