// Sends ARP requests, learns from the replies, and releases the frames that waited for them.
#include "pmd_glue/dpdk/resolver.hpp"

#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <netinet/in.h>
#include <sys/socket.h>

namespace tagwire::pmd_glue {
namespace {

using Clock = PortDriver::Time::clock;

// A later reply is found at the next request.
constexpr auto kListenTime = std::chrono::milliseconds(20);
// More than the socket holds.
constexpr int kMostOverheard = 1024;

UniqueFd open_arp_socket(int interface) {
  if (interface == 0) return {};
  UniqueFd fd(::socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const sockaddr_ll address{
      .sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ARP), .sll_ifindex = interface};
  if (bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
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
      socket_(open_arp_socket(driver.arp_interface)) {}

Resolver::~Resolver() {
  for (const Unresolved& waiting : unresolved_) rte_pktmbuf_free(waiting.frame);
}

void Resolver::resolve(std::uint32_t ip, rte_mbuf* frame) {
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

void Resolver::ask(std::uint32_t ip) {
  if (socket_) {
    // The network's other ARP may have filled the socket.
    if (!listening()) overhear();
    listen_until_ = Clock::now() + kListenTime;
    ++unanswered_;
  }
  send(/*request=*/true, {.ip = ip});
}

void Resolver::send(bool request, const Station& target) {
  rte_mbuf* frame = rte_pktmbuf_alloc(pool_);
  if (frame == nullptr) return;
  write_arp(data_of(frame), self_, request, target);
  set_size(frame, kArpFrameSize);
  transmitter_.enqueue(frame);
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
  std::array<std::byte, kArpFrameSize> frame;
  Datagram unused;
  Arp arp;
  for (int count = 0; count < kMostOverheard; ++count) {
    const ssize_t size = recv(socket_.get(), frame.data(), frame.size(), 0);
    if (size < 0) break;
    if (parse_frame(std::span(frame).first(size), 0, self_, unused, arp) != FrameKind::arp) continue;
    learn(arp.sender);
    if (!arp.request && unanswered_ > 0) --unanswered_;
  }
  if ((unanswered_ > 0 || !unresolved_.empty()) && Clock::now() < listen_until_) return;
  listen_until_ = {};
  unanswered_ = 0;
}

}  // namespace tagwire::pmd_glue
