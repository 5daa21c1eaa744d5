// The socket options, each for the families that it applies to.
#include "pmd_glue/socket/udp_socket.hpp"

#include <linux/filter.h>
#include <net/if_arp.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

namespace tagwire::pmd_glue {
namespace {

// The room for several senders, with the kernel's overhead. It gives less to a program without CAP_NET_ADMIN.
constexpr int kSocketBuffer = 4 << 20;

void hear_only_loopback(const UniqueFd& fd) {
  std::array<sock_filter, 4> steps{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<unsigned>(SKF_AD_OFF + SKF_AD_HATYPE)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARPHRD_LOOPBACK, 0, 1), BPF_STMT(BPF_RET | BPF_K, ~0U),
       BPF_STMT(BPF_RET | BPF_K, 0)}};
  const sock_fprog program{.len = steps.size(), .filter = steps.data()};
  setsockopt(fd.get(), SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
}

}  // namespace

bool set_option(const UniqueFd& fd, int level, int name, int value) {
  return setsockopt(fd.get(), level, name, &value, sizeof value) == 0;
}

UdpAddress name_of(int socket) {
  SocketAddress address{.v6 = {}};
  socklen_t size = sizeof address;
  return getsockname(socket, &address.any, &size) == 0 ? address.address() : UdpAddress();
}

int SocketMaker::family() const {
  if (home->bound) return home->bound.is_v4() ? AF_INET : AF_INET6;
  return UniqueFd(socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0)) || errno != EAFNOSUPPORT ? AF_INET6
                                                                                           : AF_INET;
}

UniqueFd SocketMaker::make(int of_family) const {
  UniqueFd fd(socket(of_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (fd && of_family == AF_INET6) set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (fd && home->interface != 0 && !set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, home->interface)) return {};
  return fd;
}

UniqueFd SocketMaker::make_sender(int of_family) const {
  UniqueFd fd = make(of_family);
  if (!fd) return fd;
  if (local_only) {
    hear_only_loopback(fd);
    // The DPDK link keeps its address even while the kernel does not have it ready.
    set_option(fd, IPPROTO_IP, IP_FREEBIND, 1);
  }
  const int traffic_class = (dscp << 2) | IPTOS_ECN_ECT0;
  set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
  set_option(fd, IPPROTO_IP, IP_TOS, traffic_class);
  if (of_family == AF_INET6) {
    set_option(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE);
    set_option(fd, IPPROTO_IPV6, IPV6_DONTFRAG, 1);
    set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, traffic_class);
  }
  if (!set_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, kSocketBuffer))
    set_option(fd, SOL_SOCKET, SO_SNDBUF, kSocketBuffer);
  return fd;
}

UniqueFd SocketMaker::make_bound(std::uint16_t port, bool shares) const {
  const int own_family = family();
  UniqueFd fd = make_sender(own_family);
  const SocketAddress address = SocketAddress::of({home->bound, port}, own_family);
  if (!fd || (shares && !set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1)) ||
      bind(fd.get(), &address.any, address.size()) != 0)
    return {};
  return fd;
}

void SocketMaker::make_receiver(const UniqueFd& fd, int of_family) const {
  set_option(fd, IPPROTO_IP, IP_RECVTOS, 1);
  if (of_family == AF_INET6) set_option(fd, IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
  // With this, the kernel would join what a NIC receives before a packet socket has seen it.
  set_option(fd, IPPROTO_UDP, UDP_GRO, local_only ? 0 : 1);
  if (!set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, kSocketBuffer))
    set_option(fd, SOL_SOCKET, SO_RCVBUF, kSocketBuffer);
}

}  // namespace tagwire::pmd_glue
