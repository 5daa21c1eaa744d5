// `af_packet:IFACE`: DPDK on a packet socket, beside the kernel's own traffic.
#include <linux/filter.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <map>
#include <vector>

#include <fmt/format.h>

#include "pmd_glue/interfaces.hpp"
#include "pmd_glue/medium.hpp"
#include "pmd_glue/unique_fd.hpp"

namespace tagwire::pmd_glue {
namespace {

struct Interface {
  std::uint32_t mtu = 0;
  std::vector<std::uint32_t> addresses;
};

// Finds what DPDK would trip over, in order to say it plainly.
Interface inspect(const MediumOptions& options) {
  const std::string& name = options.argument;
  const auto fail = [&](const std::string& problem) {
    return LinkError(LinkError::Kind::system, options.link, problem);
  };
  const UniqueFd probe(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  if (name.size() >= IFNAMSIZ || ioctl(probe.get(), SIOCGIFFLAGS, &request) != 0) {
    throw fail("there is no such interface; `ip link` lists them");
  }
  const bool up = (request.ifr_flags & IFF_UP) != 0;
  if (!UniqueFd(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0))) {
    throw fail(
        "a packet socket needs CAP_NET_RAW; run as root, or give the program `setcap "
        "cap_net_raw,cap_ipc_lock+ep`");
  }
  if (!up) throw fail(fmt::format("the interface is down; run `ip link set {} up`", name));
  if (name.find_first_of(",=[]") != std::string::npos)
    throw fail("DPDK cannot take this name; rename the interface");
  Interface interface{.mtu = interface_mtu(name)};
  for (const InterfaceAddress& address : interface_addresses()) {
    if (address.interface == name) interface.addresses.push_back(address.ip);
  }
  return interface;
}

class AfPacket final : public Medium {
 public:
  explicit AfPacket(const PortSpec& spec) : port_(spec) { start_or_throw(port_, spec.link); }
  Port& port() override { return port_; }

  // The kernel sees our datagrams too. A socket that drops them keeps it from answering each with an
  // ICMP error, and other programs from taking the port.
  int reserve_port(std::uint16_t port) override {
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
  void release_port(std::uint16_t port) override { holders_.erase(port); }

 private:
  Port port_;
  std::map<std::uint16_t, UniqueFd> holders_;
};

}  // namespace

std::unique_ptr<Medium> open_af_packet(const MediumOptions& options) {
  const Interface interface = inspect(options);
  const std::uint32_t mtu = options.mtu != 0 ? options.mtu : std::clamp(interface.mtu, kMinMtu, kMaxMtu);
  if (mtu > interface.mtu) {
    throw LinkError(
        LinkError::Kind::configuration, options.link,
        fmt::format("MTU {} is above the interface's {}; lower it, or run `ip link set {} mtu {}`", mtu,
                    interface.mtu, options.argument, mtu));
  }
  if (options.ip == 0 && interface.addresses.empty()) {
    throw LinkError(
        LinkError::Kind::configuration, options.link,
        "the interface has no IPv4 address; add one with `ip address add`, or give one with --address");
  }

  // Each ring holds a full congestion window.
  const std::size_t room = frame_room_for(mtu);
  auto medium = std::make_unique<AfPacket>(
      PortSpec{.link = options.link,
               .device = Port::unique_name("net_af_packet"),
               .arguments = fmt::format("iface={},framesz={},blocksz={},framecnt={}", options.argument, room,
                                        4 * room, room > 2048 ? 384 : 1024),
               .frame_room = room});
  medium->ip = options.ip != 0 ? options.ip : interface.addresses.front();
  medium->mtu = mtu;
  // The interface's addresses and routes are those of its untagged network.
  medium->owns_address =
      options.tagged || std::ranges::find(interface.addresses, medium->ip) == interface.addresses.end();
  if (!options.tagged) medium->routes = interface_routes(options.argument);
  return medium;
}

}  // namespace tagwire::pmd_glue
