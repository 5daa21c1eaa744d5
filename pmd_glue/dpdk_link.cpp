#include "pmd_glue/dpdk_link.hpp"

#include <bitset>
#include <random>
#include <system_error>
#include <utility>

#include <boost/container/static_vector.hpp>
#include <fmt/format.h>
#include <rte_ethdev.h>

#include "pmd_glue/eal.hpp"
#include "pmd_glue/neighbours.hpp"

namespace tagwire::pmd_glue {
namespace {

using Clock = std::chrono::steady_clock;
template <class T, std::size_t kSize>
using Bounded = boost::container::static_vector<T, kSize>;

// A port that takes nothing for this long has its backlog dropped, so local traffic can go on.
constexpr auto kMaxStall = std::chrono::milliseconds(100);
constexpr std::uint16_t kFirstFreePort = 49152;
constexpr unsigned kFreePorts = 65536 - kFirstFreePort;
// Empty polls between two looks at the clock.
constexpr unsigned kPollsPerTending = 256;

std::byte* data_of(rte_mbuf* buffer) { return static_cast<std::byte*>(buffer->buf_addr) + buffer->data_off; }

void set_size(rte_mbuf* buffer, std::size_t size) {
  buffer->pkt_len = buffer->data_len = static_cast<std::uint16_t>(size);
}

template <class Buffers>
void free_all(Buffers& buffers) {
  if (!buffers.empty()) rte_pktmbuf_free_bulk(buffers.data(), static_cast<unsigned>(buffers.size()));
  buffers.clear();
}

class DpdkLink final : public Link {
 public:
  DpdkLink(std::string name, std::unique_ptr<Medium> medium, std::uint16_t vlan, std::uint8_t dscp)
      : name_(std::move(name)),
        medium_(std::move(medium)),
        port_(medium_->port().id()),
        pool_(medium_->port().pool()),
        self_{{medium_->port().mac(), medium_->ip}, vlan, dscp},
        routes_(medium_->routes) {}

  ~DpdkLink() override {
    flush();
    rte_pktmbuf_free(reserved_);
    for (const Unresolved& waiting : unresolved_) rte_pktmbuf_free(waiting.frame);
    free_all(arrived_);
    free_all(outgoing_);
    free_all(local_);
  }

  [[nodiscard]] std::uint32_t ip() const override { return self_.ip; }
  [[nodiscard]] std::uint32_t mtu() const override { return medium_->mtu; }
  std::uint16_t bind(std::uint16_t port) override;
  void unbind(std::uint16_t port) override {
    medium_->release_port(port);
    bound_.reset(port);
  }

  std::span<Datagram> receive() override;
  std::span<std::byte> reserve() override;
  void commit(std::uint16_t from_port, UdpAddress to, std::size_t size, std::uint8_t spare) override;
  void flush() override;

  [[nodiscard]] const LinkCounters& counters() const override { return counters_; }

 private:
  struct Unresolved {
    std::uint32_t ip;
    rte_mbuf* frame;
  };

  int try_bind(std::uint16_t port);
  void enqueue(rte_mbuf* frame);
  void drop(rte_mbuf* frame);
  void resolve(std::uint32_t ip, rte_mbuf* frame);
  void send_arp(bool request, const Station& target);
  void answer_ping(rte_mbuf* frame, const Datagram& ping);
  void on_arp(const Arp& arp);

  std::string name_;
  std::unique_ptr<Medium> medium_;
  std::uint16_t port_;
  rte_mempool* pool_;
  Self self_;
  Routes routes_;
  rte_mbuf* reserved_ = nullptr;
  Bounded<rte_mbuf*, 2 * kBurst> arrived_;
  Bounded<rte_mbuf*, 2 * kBurst> outgoing_;  // the second half is for ARP, and what it releases
  Bounded<rte_mbuf*, kBurst> local_;
  Bounded<Unresolved, kBurst> unresolved_;
  std::array<Datagram, 2 * kBurst> datagrams_;
  Neighbours neighbours_;
  std::bitset<65536> bound_;
  Clock::time_point stalled_since_;
  unsigned empty_polls_ = 0;
  LinkCounters counters_;
};

int DpdkLink::try_bind(std::uint16_t port) {
  const int error = bound_.test(port) ? EADDRINUSE : medium_->reserve_port(port);
  if (error == 0) bound_.set(port);
  return error;
}

std::uint16_t DpdkLink::bind(std::uint16_t port) {
  int error = port != 0 ? try_bind(port) : EADDRINUSE;
  if (port == 0) {
    const unsigned start = std::random_device()() % kFreePorts;
    for (unsigned step = 0; step < kFreePorts && error == EADDRINUSE; ++step) {
      port = static_cast<std::uint16_t>(kFirstFreePort + ((start + step) % kFreePorts));
      error = try_bind(port);
    }
  }
  if (error == 0) return port;
  throw LinkError(LinkError::Kind::system, name_,
                  fmt::format("cannot take UDP port {} ({}); choose another", port,
                              std::generic_category().message(error)));
}

std::span<Datagram> DpdkLink::receive() {
  eal::register_thread();
  free_all(arrived_);
  if (medium_->carrier) {
    arrived_.resize(kBurst, boost::container::default_init);
    arrived_.resize(rte_eth_rx_burst(port_, 0, arrived_.data(), kBurst));
  }
  if (arrived_.empty() && (!medium_->carrier || ++empty_polls_ % kPollsPerTending == 0)) {
    const auto now = Clock::now();
    medium_->tend(now);
    neighbours_.age(now);
  }
  counters_.received += arrived_.size();
  backlog = arrived_.size() == kBurst;
  for (rte_mbuf* frame : local_) arrived_.push_back(frame);
  local_.clear();

  std::size_t count = 0;
  Arp arp;
  for (rte_mbuf* frame : arrived_) {
    const auto vlan = static_cast<std::uint16_t>(
        (frame->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0 ? frame->vlan_tci & 0xfff : 0);
    // Of a frame that took several buffers this is the first, whose lengths then don't add up.
    switch (parse_frame({data_of(frame), frame->data_len}, vlan, self_, datagrams_[count], arp)) {
      case FrameKind::datagram: ++(bound_.test(datagrams_[count].port) ? count : counters_.foreign); break;
      case FrameKind::arp: on_arp(arp); break;
      case FrameKind::echo: answer_ping(frame, datagrams_[count]); break;
      case FrameKind::foreign: ++counters_.foreign; break;
      case FrameKind::fragment: ++counters_.fragmented; break;
      case FrameKind::malformed: ++counters_.malformed; break;
    }
  }
  return std::span(datagrams_).first(count);
}

std::span<std::byte> DpdkLink::reserve() {
  if (outgoing_.size() >= kBurst) flush();
  if (outgoing_.size() >= kBurst || local_.size() == kBurst) return {};
  if (reserved_ == nullptr) reserved_ = rte_pktmbuf_alloc(pool_);
  if (reserved_ == nullptr) return {};
  return {data_of(reserved_) + self_.udp_overhead(), medium_->mtu - kIpUdpOverhead};
}

void DpdkLink::commit(std::uint16_t from_port, UdpAddress to, std::size_t size, std::uint8_t spare) {
  rte_mbuf* frame = std::exchange(reserved_, nullptr);
  const bool local = to.ip == self_.ip;
  const std::uint32_t hop = routes_.next_hop(to.ip);
  const auto [mac, stale] = local ? Neighbours::Found{&self_.mac} : neighbours_.find(hop);
  if (spare != 0)
    from_port = static_cast<std::uint16_t>(kFirstFreePort + ((from_port + (spare * 1823U)) % kFreePorts));
  write_udp_headers(data_of(frame), self_, from_port, mac != nullptr ? *mac : kBroadcastMac, to, size);
  set_size(frame, self_.udp_overhead() + size);
  if (local) return local_.push_back(frame);
  if (mac == nullptr) return resolve(hop, frame);
  enqueue(frame);
  if (stale) send_arp(/*request=*/true, {.ip = hop});
}

void DpdkLink::enqueue(rte_mbuf* frame) {
  if (!medium_->carrier || outgoing_.size() == outgoing_.capacity()) return drop(frame);
  outgoing_.push_back(frame);
}

void DpdkLink::drop(rte_mbuf* frame) {
  rte_pktmbuf_free(frame);
  ++counters_.unsent;
}

void DpdkLink::flush() {
  if (outgoing_.empty()) return;
  const std::uint16_t sent = medium_->carrier ? rte_eth_tx_burst(port_, 0, outgoing_.data(),
                                                                 static_cast<std::uint16_t>(outgoing_.size()))
                                              : 0;
  counters_.sent += sent;
  outgoing_.erase(outgoing_.begin(), outgoing_.begin() + sent);
  if (sent > 0) {
    stalled_since_ = {};
  } else if (stalled_since_ == Clock::time_point{}) {
    stalled_since_ = Clock::now();
  } else if (Clock::now() - stalled_since_ > kMaxStall) {
    counters_.unsent += outgoing_.size();
    free_all(outgoing_);
  }
}

// Keeps the newest frame for each address that is being asked for.
void DpdkLink::resolve(std::uint32_t ip, rte_mbuf* frame) {
  auto replaced = std::ranges::find(unresolved_, ip, &Unresolved::ip);
  if (replaced == unresolved_.end() && unresolved_.size() == unresolved_.capacity())
    replaced = unresolved_.begin();
  if (replaced != unresolved_.end()) {
    drop(replaced->frame);
    unresolved_.erase(replaced);
  }
  unresolved_.push_back({ip, frame});
  if (medium_->carrier && neighbours_.should_ask(ip, Clock::now())) {
    send_arp(/*request=*/true, {.ip = ip});
  }
}

// Pings get what room the traffic leaves.
void DpdkLink::answer_ping(rte_mbuf* frame, const Datagram& ping) {
  const bool wanted =
      medium_->owns_address && outgoing_.size() < kBurst && ping.payload.size() + 20 <= medium_->mtu;
  rte_mbuf* reply = wanted ? rte_pktmbuf_alloc(pool_) : nullptr;
  if (reply == nullptr) {
    ++counters_.foreign;
    return;
  }
  Station sender{.ip = ping.from.ip};
  std::memcpy(sender.mac.data(), data_of(frame) + sizeof(Mac), sizeof(Mac));
  set_size(reply, write_echo_reply(data_of(reply), self_, sender, ping.payload));
  enqueue(reply);
}

void DpdkLink::send_arp(bool request, const Station& target) {
  rte_mbuf* frame = rte_pktmbuf_alloc(pool_);
  if (frame == nullptr) return;
  write_arp(data_of(frame), self_, request, target);
  set_size(frame, kArpFrameSize);
  enqueue(frame);
}

void DpdkLink::on_arp(const Arp& arp) {
  if (arp.request && medium_->owns_address) send_arp(/*request=*/false, arp.sender);
  neighbours_.learn(arp.sender);
  const auto waiting = std::ranges::find(unresolved_, arp.sender.ip, &Unresolved::ip);
  if (waiting == unresolved_.end()) return;
  std::memcpy(data_of(waiting->frame), arp.sender.mac.data(), sizeof(Mac));
  enqueue(waiting->frame);
  unresolved_.erase(waiting);
}

}  // namespace

std::unique_ptr<Link> make_dpdk_link(std::string name, std::unique_ptr<Medium> medium, std::uint16_t vlan,
                                     std::uint8_t dscp) {
  return std::make_unique<DpdkLink>(std::move(name), std::move(medium), vlan, dscp);
}

}  // namespace tagwire::pmd_glue
