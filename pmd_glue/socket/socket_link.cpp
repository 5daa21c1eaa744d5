// Opens and reads the sockets of a `udp` link. Datagrams of one size and source may come up as one (GRO).
#include "pmd_glue/socket/socket_link.hpp"

#include <fcntl.h>
#include <linux/errqueue.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <sys/epoll.h>
#include <x86intrin.h>

#include <algorithm>
#include <system_error>
#include <tuple>

#include <boost/container/flat_map.hpp>
#include <fmt/format.h>

#include "pmd_glue/arrivals.hpp"
#include "pmd_glue/socket/send_batch.hpp"
#include "pmd_glue/socket/shared_port.hpp"

namespace tagwire::pmd_glue {
namespace {

constexpr std::size_t kLargestRun = 65536;
constexpr std::size_t kReceiveBatch = 8;
// Of long runs it takes fewer at once, so that they are still in the cache when they are decrypted.
constexpr std::size_t kLongRun = 16 << 10;
constexpr std::size_t kLongRunBatch = 2;
// With more sockets than this, it asks the kernel which are ready, and does not try each.
constexpr std::size_t kFewSockets = 2;
// Beside a line, sockets that have had nothing in this many looks get one only about every 20 microseconds,
// or every 160 while the line keeps the core busy.
constexpr int kQuietLooks = 64;
constexpr std::uint64_t kCyclesBetweenLooks = 1 << 16;
// Enough to empty a full socket.
constexpr int kLooksBeforeLine = 512;

class SocketLink final : public Link {
 public:
  SocketLink(std::shared_ptr<const SocketHome> home, std::uint8_t dscp, bool local_only);

  [[nodiscard]] LinkAddress address() const override { return home_->address(); }
  [[nodiscard]] int descriptor() const override { return ready_.get(); }
  [[nodiscard]] LinkStatus status() const override { return home_->status(); }
  std::unique_ptr<Binding> bind(PortWish wish) override;
  void listen(const Binding& binding) override;
  void forget(const Binding& binding) override;
  std::uint32_t mtu_towards(const AddressPair& ends) override;

  Duration doze() override {
    line_.watch();
    return Duration::max();
  }

  std::span<const Arrival> receive() override;
  Burst* reserve() override { return outgoing_.reserve(); }
  void commit(std::uint16_t from_port, const AddressPair& to, Sending how) override {
    if (family_ == AF_INET && !to.remote.ip.is_v4()) return outgoing_.drop();
    if (how.spare != 0 && !how.beside) line_.give_up_on(to.remote);
    // A socket with one address needs no telling.
    outgoing_.commit(socket_for(from_port, how.spare), {to.remote, home_->bound ? Ip() : to.local},
                     how.apart || !joins());
  }
  void flush() override { outgoing_.flush(); }
  [[nodiscard]] LinkCounters counters() const override { return counters_; }
  Neighbour neighbour(const Ip& ip) override { return home_->neighbour(ip); }

 private:
  struct Socket : Binding {
    // A member's socket stays open, and would stay in the set.
    ~Socket() override {
      if (seat) epoll_ctl(watcher, EPOLL_CTL_DEL, fd.get(), nullptr);
    }
    UniqueFd fd;
    std::unique_ptr<SharedPort::Seat> seat;
    int watcher = -1;
  };

  int socket_for(std::uint16_t port, std::uint8_t spare);
  int read(const UniqueFd& fd, const Origin& at, unsigned& batch);
  void read(const Socket& socket);
  void read_line();
  void read_sockets();
  void read_beside_line();
  void read_in_turn(bool busy);
  void read_bounces(const Socket& socket);
  void read_ready();
  void split(Origin origin, mmsghdr& message);

  SocketMaker maker_;
  const SocketHome* home_ = maker_.home.get();
  int family_ = maker_.family();
  UniqueFd ready_{epoll_create1(EPOLL_CLOEXEC)};
  // It sends nothing, and is connected to a peer to learn that route's MTU.
  UniqueFd router_ = maker_.make(family_);
  boost::container::flat_map<std::uint32_t, const Socket*> sockets_;  // by `Share::key`
  std::array<epoll_event, 64> events_;
  std::span<const epoll_event> unread_;  // of those
  std::array<UniqueFd, kSparePorts> spares_;
  std::size_t next_socket_ = 0;
  unsigned batch_ = kReceiveBatch;  // how many messages to ask the sockets for
  unsigned line_batch_ = 1;
  std::unique_ptr<std::byte[]> incoming_ =
      std::make_unique_for_overwrite<std::byte[]>(kReceiveBatch * kLargestRun);
  Arrivals<kBurst, kReceiveBatch * 2 * Burst::kMaxDatagrams> arrivals_;
  LinkCounters counters_;
  Line line_{maker_, ready_.get()};
  int looks_before_line_ = kLooksBeforeLine;
  int eager_looks_ = kQuietLooks;
  std::uint64_t looked_at_ = 0;  // by the cycle counter
  bool sockets_were_last_ = false;
  SendBatch outgoing_{family_, line_, counters_};
};

SocketLink::SocketLink(std::shared_ptr<const SocketHome> home, std::uint8_t dscp, bool local_only)
    : maker_{std::move(home), dscp, local_only} {
  if (const int error = errno; !ready_ || !router_)
    throw LinkError(LinkError::Kind::system, home_->link,
                    error == EAFNOSUPPORT ? "this kernel has no IPv6; give an IPv4 address"
                                          : "cannot make a descriptor; raise the limit on open files",
                    error);
  traits.burst = Burst::kMaxDatagrams;
  // A kernel that does not know the option would send a run as one datagram.
  traits.joins = set_option(router_, IPPROTO_UDP, UDP_SEGMENT, 0);
}

// A spare is opened when it is first needed, and never read.
int SocketLink::socket_for(std::uint16_t port, std::uint8_t spare) {
  if (spare != 0) {
    UniqueFd& fd = spares_[spare - 1];
    if (!fd) {
      fd = maker_.make_bound(0);
      set_option(fd, SOL_SOCKET, SO_RCVBUF, 0);
    }
    if (fd) return fd.get();
  }
  return sockets_.lower_bound(Share().key(port))->second->fd.get();
}

std::unique_ptr<Binding> SocketLink::bind(PortWish wish) {
  const auto [port, hear_bounces, share] = wish;
  auto bound = std::make_unique<Socket>();
  UniqueFd& fd = bound->fd;
  if (!share.shared()) {
    fd = maker_.make_bound(port);
  } else if (bound->seat = SharedPort::join(maker_, port, share); bound->seat) {
    fd = UniqueFd(fcntl(bound->seat->socket().get(), F_DUPFD_CLOEXEC, 0));
  }
  bound->port = fd ? name_of(fd.get()).port : 0;
  bound->share = share;
  bound->watcher = ready_.get();
  epoll_event readable{.events = EPOLLIN, .data = {.u32 = share.key(bound->port)}};
  if (!fd || epoll_ctl(ready_.get(), EPOLL_CTL_ADD, fd.get(), &readable) != 0) {
    const int error = errno;
    const char* cure = error == EADDRNOTAVAIL ? "give an address of this machine"
                       : error == EINVAL ? "give a link-local address with its interface, as fe80::1%eth0"
                       : error == EMFILE || error == ENFILE ? "raise the limit on open files"
                       : share.shared() ? "choose another, or a member that is free of as many members"
                                        : "choose another";
    throw LinkError(
        LinkError::Kind::system, home_->link,
        fmt::format("cannot take UDP port {} ({}); {}", port, std::generic_category().message(error), cure),
        error);
  }
  maker_.make_receiver(fd, family_);
  if (hear_bounces) set_option(fd, IPPROTO_IP, IP_RECVERR, 1);
  if (hear_bounces && family_ == AF_INET6) set_option(fd, IPPROTO_IPV6, IPV6_RECVERR, 1);
  if (!home_->bound)
    family_ == AF_INET6 ? set_option(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1)
                        : set_option(fd, IPPROTO_IP, IP_PKTINFO, 1);
  int buffer = 0;
  socklen_t buffer_size = sizeof buffer;
  // The kernel charges up to twice a datagram's size.
  if (getsockopt(fd.get(), SOL_SOCKET, SO_RCVBUF, &buffer, &buffer_size) == 0)
    bound->room_bytes = static_cast<std::size_t>(buffer) / 2;
  return bound;
}

void SocketLink::listen(const Binding& binding) {
  sockets_[binding.share.key(binding.port)] = static_cast<const Socket*>(&binding);
}

void SocketLink::forget(const Binding& binding) {
  const auto& socket = static_cast<const Socket&>(binding);
  outgoing_.forget(socket.fd.get());
  line_.forget(socket.fd.get());
  epoll_ctl(ready_.get(), EPOLL_CTL_DEL, socket.fd.get(), nullptr);
  sockets_.erase(socket.share.key(socket.port));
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

// `at` has the socket's own address. Returns the error number, or 0 if there was something or nothing to
// read.
int SocketLink::read(const UniqueFd& fd, const Origin& at, unsigned& batch) {
  std::array<Envelope, kReceiveBatch> envelopes;
  std::array<mmsghdr, kReceiveBatch> messages;
  for (std::size_t index = 0; index < batch; ++index)
    messages[index].msg_hdr = envelopes[index].header({&incoming_[index * kLargestRun], kLargestRun});
  int count = 0;
  if (batch > 1) {
    count = recvmmsg(fd.get(), messages.data(), batch, 0, nullptr);
  } else {
    const ssize_t size = recvmsg(fd.get(), &messages[0].msg_hdr, 0);
    messages[0].msg_len = static_cast<unsigned>(size);
    count = size < 0 ? -1 : 1;
  }
  if (count < 0 && errno != EAGAIN) return errno;
  for (mmsghdr& message : std::span(messages).first(std::max(count, 0))) split(at, message);
  backlog |= std::cmp_equal(count, batch);
  // What ends a silence mostly comes alone, and a look for more would only delay it.
  batch = count <= 0 ? 1 : (messages[0].msg_len >= kLongRun ? kLongRunBatch : kReceiveBatch);
  return 0;
}

void SocketLink::read(const Socket& socket) {
  if (outgoing_.take_failure(socket.fd.get()) ||
      read(socket.fd, {.ends = {.local = home_->bound}, .port = socket.port}, batch_) != 0)
    read_bounces(socket);
}

void SocketLink::read_line() {
  if (read(line_.descriptor(), {.ends = {.local = line_.local()}, .port = line_.port()}, line_batch_) != 0)
    return line_.give_up();
  line_.on_look(!arrivals_.empty());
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
  if (unread_.empty())
    unread_ = std::span(events_).first(
        std::max(epoll_wait(ready_.get(), events_.data(), static_cast<int>(events_.size()), 0), 0));
  for (; !unread_.empty() && arrivals_.empty(); unread_ = unread_.subspan(1)) {
    const auto found = sockets_.find(std::uint32_t{unread_.front().data.u32});
    if (found == sockets_.end()) continue;
    (unread_.front().events & EPOLLERR) != 0 ? read_bounces(*found->second) : read(*found->second);
  }
  backlog |= !unread_.empty();
}

void SocketLink::read_sockets() {
  if (sockets_.size() > kFewSockets) return read_ready();
  for (std::size_t left = sockets_.size(); left > 0 && arrivals_.empty(); --left) {
    read(*sockets_.nth(++next_socket_ % sockets_.size())->second);
    backlog |= !arrivals_.empty() && left > 1;
  }
}

void SocketLink::read_beside_line() {
  read_sockets();
  looked_at_ = __rdtsc();
  sockets_were_last_ = !arrivals_.empty();
  eager_looks_ = arrivals_.empty() ? std::max(eager_looks_ - 1, 0) : kQuietLooks;
}

void SocketLink::read_in_turn(bool busy) {
  const bool due = eager_looks_ > 0 || __rdtsc() - looked_at_ >= (busy ? 8 : 1) * kCyclesBetweenLooks;
  const bool line_first = std::exchange(sockets_were_last_, false) || !due;
  if (line_first) read_line();
  if (due && arrivals_.empty()) read_beside_line();
  if (!line_first && arrivals_.empty()) read_line();
  // The one that had its turn may have kept the other from a look.
  backlog |= due && line_first != sockets_were_last_ && !arrivals_.empty();
}

// When the line opens or closes, the socket that had its peer's datagrams is emptied first. That keeps them
// in order.
std::span<const Arrival> SocketLink::receive() {
  const bool busy = !arrivals_.empty();
  arrivals_.clear();
  backlog = false;
  if (!line_.is_open()) {
    if (line_.descriptor()) read_line();
    backlog |= !arrivals_.empty();
    if (arrivals_.empty()) read_sockets();
    looks_before_line_ = kLooksBeforeLine;
  } else {
    if (looks_before_line_ > 0) {
      read_beside_line();
      looks_before_line_ = arrivals_.empty() ? 0 : looks_before_line_ - 1;
      backlog |= !arrivals_.empty();
    }
    if (arrivals_.empty()) read_in_turn(busy);
  }
  counters_.received += arrivals_.datagrams();
  return arrivals_.all();
}

void SocketLink::split(Origin origin, mmsghdr& message) {
  msghdr& header = message.msg_hdr;
  origin.ends.remote = static_cast<const SocketAddress*>(header.msg_name)->address();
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
