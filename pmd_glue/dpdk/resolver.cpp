// Asks for MAC addresses, learns from the replies, and releases the frames that waited for them.
#include "pmd_glue/dpdk/resolver.hpp"

#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <netinet/icmp6.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <tuple>

namespace tagwire::pmd_glue {
namespace {

using Clock = PortDriver::Time::clock;

// A later reply is found at the next request.
constexpr auto kListenTime = std::chrono::milliseconds(20);
// More than the socket holds.
constexpr int kMostOverheard = 1024;

// It hears ARP, and IPv6's neighbour advertisements.
UniqueFd open_lookup_socket(const PortDriver& driver) {
  if (driver.sees_lookups) return {};
  std::array<sock_filter, 9> steps{{BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 2 * ETH_ALEN),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_ARP, 5, 0),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_IPV6, 0, 5),
                                    BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ETH_HLEN + 6),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IPPROTO_ICMPV6, 0, 3),
                                    BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ETH_HLEN + 40),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ND_NEIGHBOR_ADVERT, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, ~0U), BPF_STMT(BPF_RET | BPF_K, 0)}};
  const sock_fprog program{.len = steps.size(), .filter = steps.data()};
  const int on = 1;
  UniqueFd fd(::socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  setsockopt(fd.get(), SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
  setsockopt(fd.get(), SOL_PACKET, PACKET_IGNORE_OUTGOING, &on, sizeof on);
  if (!fd)
    throw LinkError(LinkError::Kind::system, "ARP",
                    "cannot open a packet socket; raise the limit on open files");
  return fd;
}

}  // namespace

Resolver::Resolver(const PortDriver& driver, const Self& self, rte_mempool* pool, Transmitter& transmitter)
    : driver_(driver),
      self_(self),
      pool_(pool),
      transmitter_(transmitter),
      socket_(open_lookup_socket(driver)) {}

Resolver::~Resolver() {
  for (const Unresolved& waiting : unresolved_) rte_pktmbuf_free(waiting.frame);
}

void Resolver::bind() const {
  const sockaddr_ll address{
      .sll_family = AF_PACKET,
      .sll_protocol = htons(driver_.addresses.v6 || driver_.addresses.link_local ? ETH_P_ALL : ETH_P_ARP),
      .sll_ifindex = driver_.interface_index};
  // It fails only if the interface has gone again, which the driver's watch finds.
  if (socket_)
    std::ignore = ::bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

void Resolver::resolve(const Ip& ip, rte_mbuf* frame) {
  auto replaced = std::ranges::find(unresolved_, ip, &Unresolved::ip);
  if (replaced == unresolved_.end() && unresolved_.size() == unresolved_.capacity())
    replaced = unresolved_.begin();
  if (replaced != unresolved_.end()) {
    transmitter_.drop(replaced->frame);
    unresolved_.erase(replaced);
  }
  unresolved_.push_back({ip, frame});
  if (driver_.carrier() && neighbours_.should_ask(ip, Clock::now())) ask(ip);
}

void Resolver::ask(const Ip& ip) {
  if (const std::optional<Mac> mac = driver_.permanent_neighbour(ip)) return learn(Station{*mac, ip});
  if (socket_) {
    // The network's other lookups may have filled the socket.
    if (!listening()) overhear();
    listen_until_ = Clock::now() + kListenTime;
    ++unanswered_;
  }
  send([&](std::byte* frame) { return write_lookup(frame, self_, ip); });
}

void Resolver::answer(const Lookup& request) {
  send([&](std::byte* frame) { return write_lookup_reply(frame, self_, request); });
}

template <class Write>
void Resolver::send(Write write) {
  rte_mbuf* frame = rte_pktmbuf_alloc(pool_);
  if (frame == nullptr) return;
  set_size(frame, write(data_of(frame)));
  transmitter_.enqueue(frame);
}

void Resolver::claim(bool announce) {
  for (const Ip& own : {self_.v4, self_.v6}) {
    if (own)
      send([&](std::byte* frame) {
        return (announce ? write_announcement : write_probe)(frame, self_, own.is_v4());
      });
  }
  transmitter_.flush();
}

// An announcement corrects an entry, and makes none.
void Resolver::learn(const Lookup& lookup) {
  const Ip& ip = lookup.sender.ip;
  if ((!lookup.announcement || neighbours_.find(ip).mac != nullptr) && !driver_.permanent_neighbour(ip))
    learn(lookup.sender);
}

void Resolver::learn(const Station& station) {
  neighbours_.learn(station);
  const auto waiting = std::ranges::find(unresolved_, station.ip, &Unresolved::ip);
  if (waiting == unresolved_.end()) return;
  std::memcpy(data_of(waiting->frame), station.mac.data(), sizeof(Mac));
  transmitter_.enqueue(waiting->frame);
  unresolved_.erase(waiting);
}

void Resolver::overhear() {
  std::array<std::byte, kMaxLookupFrame> frame;
  Datagram unused;
  Lookup lookup;
  for (int count = 0; count < kMostOverheard; ++count) {
    const ssize_t size = recv(socket_.get(), frame.data(), frame.size(), 0);
    // An interface that has gone down leaves an error, once.
    if (size < 0 && errno == ENETDOWN) continue;
    if (size < 0) break;
    // On a VLAN interface the kernel has taken the tag off.
    if (parse_frame(std::span(frame).first(size), self_.vlan, self_, unused, lookup) != FrameKind::lookup)
      continue;
    learn(lookup);
    if (!lookup.request && !lookup.announcement && unanswered_ > 0) --unanswered_;
  }
  if ((unanswered_ > 0 || !unresolved_.empty()) && Clock::now() < listen_until_) return;
  listen_until_ = {};
  unanswered_ = 0;
}

}  // namespace tagwire::pmd_glue
