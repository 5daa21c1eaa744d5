// Watches the state of a shared interface, and reserves UDP ports in the kernel.
#include "pmd_glue/drivers/shared_port_driver.hpp"

#include <linux/filter.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>

#include <fmt/format.h>

#include "pmd_glue/net/interfaces.hpp"

namespace tagwire::pmd_glue {

SharedPortDriver::SharedPortDriver(const DriverOptions& options, std::string interface)
    : interface_(std::move(interface)),
      probe_(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)),
      index_(interface_.size() < IFNAMSIZ ? static_cast<int>(if_nametoindex(interface_.c_str())) : 0) {
  const auto fail = [&](const std::string& problem, LinkError::Kind kind = LinkError::Kind::system) {
    return LinkError(kind, options.link, problem);
  };
  if (index_ == 0) throw fail("there is no such interface; `ip link` lists them");
  if (!UniqueFd(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0))) {
    throw fail(
        "a packet socket needs CAP_NET_RAW; run as root, or give the program `setcap "
        "cap_net_raw,cap_ipc_lock+ep`");
  }
  if ((flags() & IFF_UP) == 0)
    throw fail(fmt::format("the interface is down; run `ip link set {} up`", interface_));
  if (interface_.find_first_of(",=[]") != std::string::npos)
    throw fail("DPDK cannot take this name; rename the interface");

  const std::uint32_t limit = interface_mtu(interface_);
  mtu = options.mtu != 0 ? options.mtu : std::clamp(limit, kMinMtu, kMaxMtu);
  if (mtu > limit) {
    throw fail(fmt::format("MTU {} is above the interface's {}; lower it, or run `ip link set {} mtu {}`",
                           mtu, limit, interface_, mtu),
               LinkError::Kind::configuration);
  }

  ip = options.ip;
  for (const InterfaceAddress& address : interface_addresses()) {
    if (address.interface != interface_) continue;
    if (ip == 0) ip = address.ip;
    // The interface's addresses and routes are those of its untagged network.
    if (ip == address.ip && options.vlan == 0) owns_address = false;
  }
  if (ip == 0) {
    throw fail("the interface has no IPv4 address; add one with `ip address add`, or give one with --address",
               LinkError::Kind::configuration);
  }
  if (options.vlan == 0) routes = interface_routes(interface_);
}

int SharedPortDriver::flags() const {
  ifreq request{};
  request.ifr_ifindex = index_;
  return ioctl(probe_.get(), SIOCGIFNAME, &request) == 0 && ioctl(probe_.get(), SIOCGIFFLAGS, &request) == 0
             ? request.ifr_flags
             : 0;
}

void SharedPortDriver::watch() { set_carrier((flags() & IFF_RUNNING) != 0); }

// A socket that drops all keeps other programs from taking the port, and the kernel from answering
// datagrams that it sees too with ICMP errors.
int SharedPortDriver::reserve_port(std::uint16_t port) {
  if (owns_address) return 0;
  UniqueFd holder(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sock_filter drop_all = BPF_STMT(BPF_RET | BPF_K, 0);
  const sock_fprog program{.len = 1, .filter = &drop_all};
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(ip)}, .sin_zero = {}};
  if (!holder || setsockopt(holder.get(), SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) != 0 ||
      bind(holder.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return errno;
  }
  holders_[port] = std::move(holder);
  return 0;
}

}  // namespace tagwire::pmd_glue
