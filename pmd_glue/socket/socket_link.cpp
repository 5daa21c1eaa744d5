// The kernel's cost is mostly for each trip through its stack, so datagrams of one size and destination go
// down as one (GSO) and may come up as one (GRO), and each system call takes several of those.
#include "pmd_glue/socket/socket_link.hpp"

#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <system_error>
#include <vector>

#include <boost/container/flat_map.hpp>
#include <boost/container/static_vector.hpp>
#include <fmt/format.h>

#include "pmd_glue/net/interfaces.hpp"
#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::pmd_glue {
namespace {

constexpr std::size_t kMaxRun = 65535 - kIpUdpOverhead;
constexpr std::size_t kMaxSegments = 64;
constexpr std::size_t kReceiveBatch = 8;
// Of long runs it takes fewer at once, so that they are still in the cache when they are decrypted.
constexpr std::size_t kLongRun = 16 << 10;
constexpr std::size_t kLongRunBatch = 2;
// With more sockets than this, it asks the kernel which are ready, and does not try each.
constexpr std::size_t kFewSockets = 2;
constexpr std::size_t kSendBytes = 512 << 10;
// Two congestion windows, with the kernel's overhead. It gives less to a program without CAP_NET_ADMIN.
constexpr int kSocketBuffer = 4 << 20;

sockaddr_in socket_address(UdpAddress address) {
  return {.sin_family = AF_INET,
          .sin_port = htons(address.port),
          .sin_addr = {htonl(address.ip)},
          .sin_zero = {}};
}

bool set_option(const UniqueFd& fd, int level, int name, int value) {
  return setsockopt(fd.get(), level, name, &value, sizeof value) == 0;
}

// What `sendmmsg` or `recvmmsg` needs beside the bytes of one message.
struct Envelope {
  msghdr header(std::span<std::byte> bytes) {
    vector = {bytes.data(), bytes.size()};
    return {&address, sizeof address, &vector, 1, control.data(), control.size(), 0};
  }

  sockaddr_in address;
  iovec vector;
  alignas(cmsghdr) std::array<char, 96> control;
};

template <class T>
void add_control(msghdr& header, int level, int type, const T& value) {
  auto* entry = reinterpret_cast<cmsghdr*>(static_cast<char*>(header.msg_control) + header.msg_controllen);
  entry->cmsg_len = CMSG_LEN(sizeof value);
  entry->cmsg_level = level;
  entry->cmsg_type = type;
  std::memcpy(CMSG_DATA(entry), &value, sizeof value);
  header.msg_controllen += CMSG_SPACE(sizeof value);
}

template <class T>
T find_control(msghdr& header, int level, int type) {
  T value{};
  for (cmsghdr* entry = CMSG_FIRSTHDR(&header); entry != nullptr; entry = CMSG_NXTHDR(&header, entry)) {
    if (entry->cmsg_level == level && entry->cmsg_type == type)
      std::memcpy(&value, CMSG_DATA(entry), sizeof value);
  }
  return value;
}

class SocketLink final : public Link {
 public:
  SocketLink(std::uint32_t ip, std::uint32_t mtu, std::uint8_t dscp);

  [[nodiscard]] std::uint32_t ip() const override { return ip_; }
  [[nodiscard]] std::uint32_t mtu() const override { return mtu_; }
  [[nodiscard]] int descriptor() const override { return ready_.get(); }
  [[nodiscard]] LinkStatus status() const override;
  std::unique_ptr<Binding> bind(std::uint16_t port) override;
  void listen(const Binding& binding) override;
  void forget(const Binding& binding) override;

  std::span<Datagram> receive() override;
  std::span<std::byte> reserve() override;
  void commit(std::uint16_t from_port, UdpAddress to, std::size_t size, std::uint8_t spare) override;
  void flush() override;
  [[nodiscard]] const LinkCounters& counters() const override { return counters_; }
  Neighbour neighbour(std::uint32_t ip) override { return kernel_neighbour(ip); }

 private:
  struct Socket : Binding {
    UniqueFd fd;
  };

  // Datagrams that go down together. All but the last have the size `segment`.
  struct Run {
    int fd;
    UdpAddress to;
    std::size_t offset;
    std::size_t size;
    std::size_t segment;
    std::size_t count;
  };

  // A peer must be answered from the address that it wrote to, which routing alone may not choose.
  struct Dialled {
    UdpAddress peer;
    in_addr local{};
  };
  Dialled& dialled_by(UdpAddress peer) {
    return dialled_[(((peer.ip * 0x9e3779b1U) >> 16) + peer.port) % dialled_.size()];
  }

  [[nodiscard]] UniqueFd open_socket(std::uint16_t port) const;
  int socket_for(std::uint16_t port, std::uint8_t spare);
  void read(const Socket& socket);
  void read_ready();
  void split(std::uint16_t port, mmsghdr& message);
  msghdr header_for(const Run& run, Envelope& envelope);

  std::uint32_t bound_ip_;
  std::uint32_t ip_;
  std::uint32_t mtu_;
  std::uint8_t dscp_;
  std::vector<std::string> interfaces_;  // one of which must have a carrier
  mutable std::atomic<bool> up_{true};
  mutable std::atomic<std::uint64_t> changes_{0};
  UniqueFd ready_{epoll_create1(EPOLL_CLOEXEC)};
  // It is kept, so that the status does not depend on there being a descriptor to spare.
  UniqueFd asker_{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  boost::container::flat_map<std::uint16_t, const Socket*> sockets_;  // by port
  std::array<epoll_event, 64> events_;
  std::span<const epoll_event> unread_;  // of those
  std::array<UniqueFd, kSparePorts> spares_;
  std::size_t next_socket_ = 0;
  unsigned batch_ = kReceiveBatch;
  bool segmenting_ = set_option(asker_, IPPROTO_UDP, UDP_SEGMENT, 0);
  std::vector<std::byte> incoming_ = std::vector<std::byte>(kReceiveBatch * kMaxRun);
  std::vector<std::byte> outgoing_ = std::vector<std::byte>(kSendBytes);
  std::size_t outgoing_size_ = 0;
  boost::container::static_vector<Run, kBurst> runs_;
  boost::container::static_vector<Datagram, kReceiveBatch * 2 * kMaxSegments> datagrams_;
  std::array<Dialled, 4096> dialled_;
  LinkCounters counters_;
};

SocketLink::SocketLink(std::uint32_t ip, std::uint32_t mtu, std::uint8_t dscp)
    : bound_ip_(ip), ip_(ip), mtu_(mtu), dscp_(dscp) {
  if (!ready_ || !asker_)
    throw LinkError(LinkError::Kind::system, "udp",
                    "cannot make a descriptor; raise the limit on open files");
  const auto addresses = interface_addresses();
  const auto own = std::ranges::find_if(
      addresses, [ip](const InterfaceAddress& each) { return ip != 0 ? each.ip == ip : each.external; });
  if (ip == 0) ip_ = own != addresses.end() ? own->ip : INADDR_LOOPBACK;
  if (mtu == 0)
    mtu_ = std::clamp(interface_mtu(own != addresses.end() ? own->interface : "lo"), kMinMtu, kMaxMtu);
  const std::size_t per_run = std::min(kMaxSegments, kMaxRun / (mtu_ - kIpUdpOverhead));
  traits.burst = (kBurst + per_run - 1) / per_run * per_run;
  for (const InterfaceAddress& each : addresses) {
    if (ip != 0 ? each.ip == ip : each.external) interfaces_.push_back(each.interface);
  }
}

LinkStatus SocketLink::status() const {
  const bool up = interfaces_.empty() || std::ranges::any_of(interfaces_, [this](const std::string& name) {
                    return (interface_flags(name, asker_.get()) & IFF_RUNNING) != 0;
                  });
  if (up_.exchange(up) != up) ++changes_;
  return {.up = up,
          .changes = changes_,
          .interrupts = true,
          .steering = "kernel",
          .steering_reason = "each endpoint has a socket, which its core reads"};
}

// Not open if the port cannot be had.
UniqueFd SocketLink::open_socket(std::uint16_t port) const {
  UniqueFd fd(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const sockaddr_in address = socket_address({bound_ip_, port});
  if (!fd || ::bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) return {};
  set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
  set_option(fd, IPPROTO_IP, IP_TOS, (dscp_ << 2) | IPTOS_ECN_ECT0);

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

std::unique_ptr<Binding> SocketLink::bind(std::uint16_t port) {
  UniqueFd fd = open_socket(port);
  sockaddr_in address{};
  socklen_t size = sizeof address;
  const auto watch = [&] {
    epoll_event readable{.events = EPOLLIN, .data = {.u32 = ntohs(address.sin_port)}};
    return epoll_ctl(ready_.get(), EPOLL_CTL_ADD, fd.get(), &readable) == 0;
  };
  if (!fd || getsockname(fd.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0 || !watch()) {
    const char* cure = errno == EADDRNOTAVAIL               ? "give an address of this machine"
                       : errno == EMFILE || errno == ENFILE ? "raise the limit on open files"
                                                            : "choose another";
    throw LinkError(
        LinkError::Kind::system, "udp",
        fmt::format("cannot take UDP port {} ({}); {}", port, std::generic_category().message(errno), cure));
  }
  set_option(fd, IPPROTO_IP, IP_RECVTOS, 1);
  set_option(fd, IPPROTO_IP, IP_PKTINFO, bound_ip_ == 0 ? 1 : 0);
  set_option(fd, IPPROTO_UDP, UDP_GRO, 1);
  if (!set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, kSocketBuffer))
    set_option(fd, SOL_SOCKET, SO_RCVBUF, kSocketBuffer);
  auto bound = std::make_unique<Socket>();
  bound->port = ntohs(address.sin_port);
  bound->fd = std::move(fd);
  return bound;
}

void SocketLink::listen(const Binding& binding) {
  sockets_[binding.port] = static_cast<const Socket*>(&binding);
}

void SocketLink::forget(const Binding& binding) {
  const auto& socket = static_cast<const Socket&>(binding);
  flush();
  runs_.erase(std::ranges::remove(runs_, socket.fd.get(), &Run::fd).begin(), runs_.end());
  epoll_ctl(ready_.get(), EPOLL_CTL_DEL, socket.fd.get(), nullptr);
  sockets_.erase(socket.port);
}

void SocketLink::read(const Socket& socket) {
  std::array<Envelope, kReceiveBatch> envelopes;
  std::array<mmsghdr, kReceiveBatch> messages;
  for (std::size_t index = 0; index < batch_; ++index)
    messages[index].msg_hdr = envelopes[index].header(std::span(incoming_).subspan(index * kMaxRun, kMaxRun));
  const int count = recvmmsg(socket.fd.get(), messages.data(), batch_, 0, nullptr);
  for (mmsghdr& message : std::span(messages).first(std::max(count, 0))) split(socket.port, message);
  backlog = std::cmp_equal(count, batch_);
  if (count > 0) batch_ = messages[0].msg_len >= kLongRun ? kLongRunBatch : kReceiveBatch;
}

// The kernel reports the ready sockets in turn, so none is starved.
void SocketLink::read_ready() {
  backlog = false;
  if (unread_.empty())
    unread_ = std::span(events_).first(
        std::max(epoll_wait(ready_.get(), events_.data(), static_cast<int>(events_.size()), 0), 0));
  for (; !unread_.empty() && datagrams_.empty(); unread_ = unread_.subspan(1)) {
    const auto found = sockets_.find(static_cast<std::uint16_t>(unread_.front().data.u32));
    if (found != sockets_.end()) read(*found->second);
  }
  backlog |= !unread_.empty();
}

std::span<Datagram> SocketLink::receive() {
  datagrams_.clear();
  if (sockets_.size() > kFewSockets) {
    read_ready();
  } else {
    for (std::size_t left = sockets_.size(); left > 0 && datagrams_.empty(); --left) {
      read(*sockets_.nth(++next_socket_ % sockets_.size())->second);
      backlog |= !datagrams_.empty() && left > 1;
    }
  }
  counters_.received += datagrams_.size();
  return {datagrams_.data(), datagrams_.size()};
}

void SocketLink::split(std::uint16_t port, mmsghdr& message) {
  msghdr& header = message.msg_hdr;
  const auto& source = *static_cast<const sockaddr_in*>(header.msg_name);
  const UdpAddress from{ntohl(source.sin_addr.s_addr), ntohs(source.sin_port)};
  if (bound_ip_ == 0)
    dialled_by(from) = {from, find_control<in_pktinfo>(header, IPPROTO_IP, IP_PKTINFO).ipi_spec_dst};
  const bool marked = IPTOS_ECN(find_control<std::uint8_t>(header, IPPROTO_IP, IP_TOS)) == IPTOS_ECN_CE;
  const auto segment = static_cast<std::size_t>(find_control<int>(header, IPPROTO_UDP, UDP_GRO));

  std::span rest(static_cast<std::byte*>(header.msg_iov->iov_base), message.msg_len);
  while (!rest.empty() && from.port != 0 && datagrams_.size() < datagrams_.capacity()) {
    const std::size_t size = segment > 0 ? std::min(segment, rest.size()) : rest.size();
    datagrams_.push_back({from, port, marked, rest.first(size)});
    rest = rest.subspan(size);
  }
  if (!rest.empty() || message.msg_len == 0) ++counters_.malformed;
}

std::span<std::byte> SocketLink::reserve() {
  const auto full = [this] {
    return runs_.size() == runs_.capacity() || outgoing_size_ + mtu_ > outgoing_.size();
  };
  if (full()) flush();
  return full() ? std::span<std::byte>()
                : std::span(outgoing_).subspan(outgoing_size_, mtu_ - kIpUdpOverhead);
}

void SocketLink::commit(std::uint16_t from_port, UdpAddress to, std::size_t size, std::uint8_t spare) {
  // Two datagrams of different sizes stay apart: they may be probes, of which only the first is too large.
  const int fd = socket_for(from_port, spare);
  Run* last = runs_.empty() || !segmenting_ ? nullptr : &runs_.back();
  if (last != nullptr && last->fd == fd && last->to == to && last->offset + last->size == outgoing_size_ &&
      last->size == last->count * last->segment &&
      (size == last->segment || (size < last->segment && last->count > 1)) && last->size + size <= kMaxRun &&
      last->count < kMaxSegments) {
    last->size += size;
    ++last->count;
  } else {
    runs_.push_back({fd, to, outgoing_size_, size, size, 1});
  }
  outgoing_size_ += size;
}

msghdr SocketLink::header_for(const Run& run, Envelope& envelope) {
  envelope = {.address = socket_address(run.to)};
  msghdr header = envelope.header(std::span(outgoing_).subspan(run.offset, run.size));
  header.msg_controllen = 0;
  if (run.count > 1) add_control(header, IPPROTO_UDP, UDP_SEGMENT, static_cast<std::uint16_t>(run.segment));
  if (const Dialled& dialled = dialled_by(run.to); dialled.peer == run.to) {
    add_control(header, IPPROTO_IP, IP_PKTINFO, in_pktinfo{.ipi_spec_dst = dialled.local});
  }
  return header;
}

void SocketLink::flush() {
  std::array<Envelope, kBurst> envelopes;
  std::array<mmsghdr, kBurst> messages;
  while (!runs_.empty()) {
    const int fd = runs_.front().fd;
    unsigned count = 0;
    for (; count < runs_.size() && runs_[count].fd == fd; ++count)
      messages[count].msg_hdr = header_for(runs_[count], envelopes[count]);
    const int sent = sendmmsg(fd, messages.data(), count, 0);
    if (sent < 0 && (errno == EAGAIN || errno == EINTR)) return;

    // Any other failure is a lost packet. This one says that the route's device cannot segment.
    if (sent < 0 && errno == EIO) segmenting_ = false;
    const auto end = runs_.begin() + std::max(sent, 1);
    for (auto run = runs_.begin(); run != end; ++run)
      (sent > 0 ? counters_.sent : counters_.unsent) += run->count;
    runs_.erase(runs_.begin(), end);
  }
  outgoing_size_ = 0;
}

}  // namespace

std::unique_ptr<Link> make_socket_link(std::uint32_t ip, std::uint32_t mtu, std::uint8_t dscp) {
  return std::make_unique<SocketLink>(ip, mtu, dscp);
}

}  // namespace tagwire::pmd_glue
