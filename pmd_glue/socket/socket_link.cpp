// Opens and reads the sockets of a `udp` link. Datagrams of one size and source may come up as one (GRO).
#include "pmd_glue/socket/socket_link.hpp"

#include <linux/errqueue.h>
#include <linux/filter.h>
#include <net/if_arp.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <sys/epoll.h>

#include <algorithm>
#include <system_error>
#include <tuple>

#include <boost/container/flat_map.hpp>
#include <fmt/format.h>

#include "pmd_glue/arrivals.hpp"
#include "pmd_glue/os/unique_fd.hpp"
#include "pmd_glue/socket/send_batch.hpp"

namespace tagwire::pmd_glue {
namespace {

constexpr std::size_t kLargestRun = 65536;
constexpr std::size_t kReceiveBatch = 8;
// Of long runs it takes fewer at once, so that they are still in the cache when they are decrypted.
constexpr std::size_t kLongRun = 16 << 10;
constexpr std::size_t kLongRunBatch = 2;
// With more sockets than this, it asks the kernel which are ready, and does not try each.
constexpr std::size_t kFewSockets = 2;
// The room for several senders, with the kernel's overhead. It gives less to a program without CAP_NET_ADMIN.
constexpr int kSocketBuffer = 4 << 20;

bool set_option(const UniqueFd& fd, int level, int name, int value) {
  return setsockopt(fd.get(), level, name, &value, sizeof value) == 0;
}

// An IPv6 socket serves both families, on a kernel that has IPv6.
int family_for(const Ip& bound) {
  if (bound) return bound.is_v4() ? AF_INET : AF_INET6;
  return UniqueFd(socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0)) || errno != EAFNOSUPPORT ? AF_INET6
                                                                                           : AF_INET;
}

void hear_only_loopback(const UniqueFd& fd) {
  std::array<sock_filter, 4> steps{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<unsigned>(SKF_AD_OFF + SKF_AD_HATYPE)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARPHRD_LOOPBACK, 0, 1), BPF_STMT(BPF_RET | BPF_K, ~0U),
       BPF_STMT(BPF_RET | BPF_K, 0)}};
  const sock_fprog program{.len = steps.size(), .filter = steps.data()};
  setsockopt(fd.get(), SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
}

class SocketLink final : public Link {
 public:
  SocketLink(std::shared_ptr<const SocketHome> home, std::uint8_t dscp, bool local_only);

  [[nodiscard]] LinkAddress address() const override { return home_->address(); }
  [[nodiscard]] int descriptor() const override { return ready_.get(); }
  [[nodiscard]] LinkStatus status() const override { return home_->status(); }
  std::unique_ptr<Binding> bind(std::uint16_t port, bool hear_bounces) override;
  void listen(const Binding& binding) override;
  void forget(const Binding& binding) override;
  std::uint32_t mtu_towards(const AddressPair& ends) override;

  std::span<const Arrival> receive() override;
  Burst* reserve() override { return outgoing_.reserve(); }
  void commit(std::uint16_t from_port, const AddressPair& to, Sending how) override {
    if (family_ == AF_INET && !to.remote.ip.is_v4()) return outgoing_.drop();
    // A socket with one address needs no telling.
    outgoing_.commit(socket_for(from_port, how.spare), home_->bound ? AddressPair{to.remote} : to,
                     how.apart || !joins());
  }
  void flush() override { outgoing_.flush(); }
  [[nodiscard]] const LinkCounters& counters() const override { return counters_; }
  Neighbour neighbour(const Ip& ip) override { return home_->neighbour(ip); }

 private:
  struct Socket : Binding {
    UniqueFd fd;
  };

  [[nodiscard]] UniqueFd new_socket() const;
  [[nodiscard]] UniqueFd open_socket(std::uint16_t port) const;
  int socket_for(std::uint16_t port, std::uint8_t spare);
  void read(const Socket& socket);
  void read_bounces(const Socket& socket);
  void read_ready();
  void split(std::uint16_t port, mmsghdr& message);

  std::shared_ptr<const SocketHome> home_;
  int family_;
  std::uint8_t dscp_;
  bool local_only_;
  UniqueFd ready_{epoll_create1(EPOLL_CLOEXEC)};
  UniqueFd router_ = new_socket();  // it sends nothing, and is connected to a peer to learn that route's MTU
  boost::container::flat_map<std::uint16_t, const Socket*> sockets_;  // by port
  std::array<epoll_event, 64> events_;
  std::span<const epoll_event> unread_;  // of those
  std::array<UniqueFd, kSparePorts> spares_;
  std::size_t next_socket_ = 0;
  unsigned batch_ = kReceiveBatch;
  std::unique_ptr<std::byte[]> incoming_ =
      std::make_unique_for_overwrite<std::byte[]>(kReceiveBatch * kLargestRun);
  Arrivals<kBurst, kReceiveBatch * 2 * Burst::kMaxDatagrams> arrivals_;
  LinkCounters counters_;
  SendBatch outgoing_;
};

SocketLink::SocketLink(std::shared_ptr<const SocketHome> home, std::uint8_t dscp, bool local_only)
    : home_(std::move(home)),
      family_(family_for(home_->bound)),
      dscp_(dscp),
      local_only_(local_only),
      outgoing_(family_, counters_) {
  if (!ready_ || !router_)
    throw LinkError(LinkError::Kind::system, home_->link,
                    errno == EAFNOSUPPORT ? "this kernel has no IPv6; give an IPv4 address"
                                          : "cannot make a descriptor; raise the limit on open files");
  traits.burst = Burst::kMaxDatagrams;
  // A kernel that does not know the option would send a run as one datagram.
  traits.joins = set_option(router_, IPPROTO_UDP, UDP_SEGMENT, 0);
}

UniqueFd SocketLink::new_socket() const {
  UniqueFd fd(socket(family_, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (fd && family_ == AF_INET6) set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (fd && home_->interface != 0 && !set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, home_->interface))
    return {};
  return fd;
}

// Not open if the port cannot be had.
UniqueFd SocketLink::open_socket(std::uint16_t port) const {
  UniqueFd fd = new_socket();
  const SocketAddress address = SocketAddress::of({home_->bound ? home_->bound : Ip(), port}, family_);
  if (fd && local_only_) {
    hear_only_loopback(fd);
    // The DPDK link keeps its address even while the kernel does not have it ready.
    set_option(fd, IPPROTO_IP, IP_FREEBIND, 1);
  }
  if (!fd || ::bind(fd.get(), &address.any, address.size()) != 0) return {};
  const int traffic_class = (dscp_ << 2) | IPTOS_ECN_ECT0;
  set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
  set_option(fd, IPPROTO_IP, IP_TOS, traffic_class);
  if (family_ == AF_INET6) {
    set_option(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE);
    set_option(fd, IPPROTO_IPV6, IPV6_DONTFRAG, 1);
    set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, traffic_class);
  }
  if (!set_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, kSocketBuffer))
    set_option(fd, SOL_SOCKET, SO_SNDBUF, kSocketBuffer);
  return fd;
}

// A spare is opened when it is first needed, and never read.
int SocketLink::socket_for(std::uint16_t port, std::uint8_t spare) {
  if (spare != 0) {
    UniqueFd& fd = spares_[spare - 1];
    if (!fd) {
      fd = open_socket(0);
      set_option(fd, SOL_SOCKET, SO_RCVBUF, 0);
    }
    if (fd) return fd.get();
  }
  return sockets_.find(port)->second->fd.get();
}

std::unique_ptr<Binding> SocketLink::bind(std::uint16_t port, bool hear_bounces) {
  UniqueFd fd = open_socket(port);
  SocketAddress address{.v6 = {}};
  socklen_t size = sizeof address;
  const auto watch = [&] {
    epoll_event readable{.events = EPOLLIN, .data = {.u32 = address.address().port}};
    return epoll_ctl(ready_.get(), EPOLL_CTL_ADD, fd.get(), &readable) == 0;
  };
  if (!fd || getsockname(fd.get(), &address.any, &size) != 0 || !watch()) {
    const char* cure = errno == EADDRNOTAVAIL ? "give an address of this machine"
                       : errno == EINVAL ? "give a link-local address with its interface, as fe80::1%eth0"
                       : errno == EMFILE || errno == ENFILE ? "raise the limit on open files"
                                                            : "choose another";
    throw LinkError(
        LinkError::Kind::system, home_->link,
        fmt::format("cannot take UDP port {} ({}); {}", port, std::generic_category().message(errno), cure));
  }
  set_option(fd, IPPROTO_IP, IP_RECVTOS, 1);
  if (hear_bounces) set_option(fd, IPPROTO_IP, IP_RECVERR, 1);
  if (hear_bounces && family_ == AF_INET6) set_option(fd, IPPROTO_IPV6, IPV6_RECVERR, 1);
  if (family_ == AF_INET6) set_option(fd, IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
  if (!home_->bound)
    family_ == AF_INET6 ? set_option(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1)
                        : set_option(fd, IPPROTO_IP, IP_PKTINFO, 1);
  // With this, the kernel would join what a NIC receives before a packet socket has seen it.
  set_option(fd, IPPROTO_UDP, UDP_GRO, local_only_ ? 0 : 1);
  if (!set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, kSocketBuffer))
    set_option(fd, SOL_SOCKET, SO_RCVBUF, kSocketBuffer);
  auto bound = std::make_unique<Socket>();
  bound->port = address.address().port;
  int buffer = 0;
  socklen_t buffer_size = sizeof buffer;
  // The kernel charges up to twice a datagram's size.
  if (getsockopt(fd.get(), SOL_SOCKET, SO_RCVBUF, &buffer, &buffer_size) == 0)
    bound->room_bytes = static_cast<std::size_t>(buffer) / 2;
  bound->fd = std::move(fd);
  return bound;
}

void SocketLink::listen(const Binding& binding) {
  sockets_[binding.port] = static_cast<const Socket*>(&binding);
}

void SocketLink::forget(const Binding& binding) {
  const auto& socket = static_cast<const Socket&>(binding);
  outgoing_.forget(socket.fd.get());
  epoll_ctl(ready_.get(), EPOLL_CTL_DEL, socket.fd.get(), nullptr);
  sockets_.erase(socket.port);
}

std::uint32_t SocketLink::mtu_towards(const AddressPair& ends) {
  const SocketAddress address = SocketAddress::of(ends.remote, family_);
  const bool v4 = ends.remote.ip.is_v4();
  std::uint32_t mtu = 0;
  socklen_t size = sizeof mtu;
  const bool known =
      (v4 || family_ == AF_INET6) && connect(router_.get(), &address.any, address.size()) == 0 &&
      getsockopt(router_.get(), v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_MTU : IPV6_MTU, &mtu, &size) == 0;
  // This undoes the connection, which has also chosen a source address and may have named an interface.
  const sockaddr nobody{.sa_family = AF_UNSPEC};
  std::ignore = connect(router_.get(), &nobody, sizeof nobody);
  if (home_->interface != 0) set_option(router_, SOL_SOCKET, SO_BINDTOIFINDEX, home_->interface);
  return known ? std::min(mtu, home_->largest_mtu) : home_->largest_mtu;
}

void SocketLink::read(const Socket& socket) {
  if (outgoing_.take_failure(socket.fd.get())) return read_bounces(socket);
  std::array<Envelope, kReceiveBatch> envelopes;
  std::array<mmsghdr, kReceiveBatch> messages;
  for (std::size_t index = 0; index < batch_; ++index)
    messages[index].msg_hdr = envelopes[index].header({&incoming_[index * kLargestRun], kLargestRun});
  const int count = recvmmsg(socket.fd.get(), messages.data(), batch_, 0, nullptr);
  if (count < 0 && errno != EAGAIN) return read_bounces(socket);
  for (mmsghdr& message : std::span(messages).first(std::max(count, 0))) split(socket.port, message);
  backlog = std::cmp_equal(count, batch_);
  // What ends a silence mostly comes alone, and a look for more would only delay it.
  batch_ = count <= 0 ? 1 : (messages[0].msg_len >= kLongRun ? kLongRunBatch : kReceiveBatch);
}

// The kernel says that it has some by failing the socket's next call, once for each.
[[gnu::cold]] void SocketLink::read_bounces(const Socket& socket) {
  constexpr std::size_t kQuoted = 64;
  backlog = true;
  for (std::size_t count = 0; count < kBurst; ++count) {
    Envelope envelope;
    msghdr header = envelope.header({&incoming_[count * kQuoted], kQuoted});
    const ssize_t size = recvmsg(socket.fd.get(), &header, MSG_ERRQUEUE);
    if (size < 0) return;
    for (cmsghdr* entry = CMSG_FIRSTHDR(&header); entry != nullptr; entry = CMSG_NXTHDR(&header, entry)) {
      if (entry->cmsg_type != (entry->cmsg_level == IPPROTO_IP ? IP_RECVERR : IPV6_RECVERR)) continue;
      const auto error = control_value<sock_extended_err>(*entry).ee_errno;
      if (error == ECONNREFUSED || error == EHOSTUNREACH)
        arrivals_.add(
            {.ends = {envelope.address.address(), home_->bound}, .port = socket.port, .bounced = true},
            {&incoming_[count * kQuoted], static_cast<std::size_t>(size)});
    }
  }
}

// The kernel reports the ready sockets in turn, so none is starved.
void SocketLink::read_ready() {
  backlog = false;
  if (unread_.empty())
    unread_ = std::span(events_).first(
        std::max(epoll_wait(ready_.get(), events_.data(), static_cast<int>(events_.size()), 0), 0));
  for (; !unread_.empty() && arrivals_.empty(); unread_ = unread_.subspan(1)) {
    const auto found = sockets_.find(static_cast<std::uint16_t>(unread_.front().data.u32));
    if (found == sockets_.end()) continue;
    (unread_.front().events & EPOLLERR) != 0 ? read_bounces(*found->second) : read(*found->second);
  }
  backlog |= !unread_.empty();
}

std::span<const Arrival> SocketLink::receive() {
  arrivals_.clear();
  if (sockets_.size() > kFewSockets) {
    read_ready();
  } else {
    for (std::size_t left = sockets_.size(); left > 0 && arrivals_.empty(); --left) {
      read(*sockets_.nth(++next_socket_ % sockets_.size())->second);
      backlog |= !arrivals_.empty() && left > 1;
    }
  }
  counters_.received += arrivals_.datagrams();
  return arrivals_.all();
}

void SocketLink::split(std::uint16_t port, mmsghdr& message) {
  msghdr& header = message.msg_hdr;
  Origin origin{.ends = {static_cast<const SocketAddress*>(header.msg_name)->address(), home_->bound},
                .port = port};
  std::size_t segment = message.msg_len;
  for (cmsghdr* entry = CMSG_FIRSTHDR(&header); entry != nullptr; entry = CMSG_NXTHDR(&header, entry)) {
    const auto is = [&](int level, int type) {
      return entry->cmsg_level == level && entry->cmsg_type == type;
    };
    if (is(IPPROTO_UDP, UDP_GRO)) {
      segment = std::max(control_value<int>(*entry), 1);
    } else if (is(IPPROTO_IP, IP_TOS) || is(IPPROTO_IPV6, IPV6_TCLASS)) {
      origin.congestion_mark = IPTOS_ECN(control_value<std::uint8_t>(*entry)) == IPTOS_ECN_CE;
    } else if (is(IPPROTO_IP, IP_PKTINFO)) {
      origin.ends.local = Ip::v4(ntohl(control_value<in_pktinfo>(*entry).ipi_spec_dst.s_addr));
    } else if (is(IPPROTO_IPV6, IPV6_PKTINFO)) {
      const auto arrival = control_value<in6_pktinfo>(*entry);
      origin.ends.local = Ip(std::bit_cast<Ip::Octets>(arrival.ipi6_addr)).with_scope(arrival.ipi6_ifindex);
    }
  }

  std::span rest(static_cast<std::byte*>(header.msg_iov->iov_base), message.msg_len);
  for (bool first = true; !rest.empty() && origin.ends.remote.port != 0 && !arrivals_.full(); first = false) {
    const std::span datagram = rest.first(std::min(segment, rest.size()));
    first ? arrivals_.add(origin, datagram) : arrivals_.add_alike(datagram);
    rest = rest.subspan(datagram.size());
  }
  if (!rest.empty() || message.msg_len == 0) ++counters_.malformed;
}

}  // namespace

std::unique_ptr<Link> make_socket_link(std::shared_ptr<const SocketHome> home, std::uint8_t dscp,
                                       bool local_only) {
  return std::make_unique<SocketLink>(std::move(home), dscp, local_only);
}

}  // namespace tagwire::pmd_glue
