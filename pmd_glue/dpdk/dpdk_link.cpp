// One core's receive and transmit path on a DPDK port, with ARP, ping replies and hand-offs between cores.
#include "pmd_glue/dpdk/dpdk_link.hpp"

#include <rte_ip.h>

#include "pmd_glue/dpdk/device.hpp"
#include "pmd_glue/dpdk/eal.hpp"
#include "pmd_glue/dpdk/queue_alarm.hpp"
#include "pmd_glue/dpdk/resolver.hpp"

namespace tagwire::pmd_glue {
namespace {

using namespace std::chrono_literals;
using Lane = HandOff::Lane;

// Empty polls between two looks at the clock.
constexpr unsigned kPollsPerTending = 256;

struct PortBinding final : Binding {
  PortBinding(std::shared_ptr<Device> shared, std::uint16_t wanted, std::size_t core)
      : device(std::move(shared)) {
    port = device->steering.take(wanted, core);
  }
  ~PortBinding() override { device->steering.release(port); }

  std::shared_ptr<Device> device;
};

std::vector<std::uint16_t> queues_of(const Port& port, std::size_t core, std::size_t cores) {
  std::vector<std::uint16_t> queues;
  for (std::size_t queue = core; queue < port.queues(); queue += cores)
    queues.push_back(static_cast<std::uint16_t>(queue));
  return queues;
}

bool checksum_failed(const rte_mbuf& frame) {
  return (frame.ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) == RTE_MBUF_F_RX_IP_CKSUM_BAD ||
         (frame.ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_BAD;
}

class DpdkLink final : public Link {
 public:
  DpdkLink(std::shared_ptr<Device> device, const DriverOptions& options, std::size_t core, std::uint8_t dscp);
  ~DpdkLink() override {
    rte_pktmbuf_free(reserved_);
    free_all(arrived_);
    free_all(local_);
  }

  [[nodiscard]] std::uint32_t ip() const override { return self_.ip; }
  [[nodiscard]] std::uint32_t mtu() const override { return driver_.mtu; }
  [[nodiscard]] LinkStatus status() const override;
  [[nodiscard]] PortControl* control() const override { return device_.get(); }
  std::unique_ptr<Binding> bind(std::uint16_t port) override {
    return std::make_unique<PortBinding>(device_, port, core_);
  }

  [[nodiscard]] int descriptor() const override { return alarm_.descriptor(); }
  Duration doze() override;

  std::span<Datagram> receive() override;
  std::span<std::byte> reserve() override;
  void commit(std::uint16_t from_port, UdpAddress to, std::size_t size, std::uint8_t spare) override;
  void flush() override { transmitter_.flush(); }

  [[nodiscard]] const LinkCounters& counters() const override { return counters_; }
  Neighbour neighbour(std::uint32_t ip) override {
    if (ip == self_.ip) return {};
    const Mac* const mac = resolver_.find(routes_.next_hop(ip)).mac;
    return {routes_.next_hop(ip), mac != nullptr ? std::optional(*mac) : std::nullopt};
  }

 private:
  std::size_t gather();
  void tend();
  void hand_over(rte_mbuf* frame, std::size_t core);
  void on_arp(rte_mbuf* frame, const Arp& arp);
  void answer_ping(rte_mbuf* frame, const Datagram& ping);
  void offload_checksums(rte_mbuf* frame) const;

  std::shared_ptr<Device> device_;
  PortDriver& driver_;
  std::size_t core_;
  std::uint16_t port_;
  std::vector<std::uint16_t> queues_;  // that it receives from
  rte_mempool* pool_;
  std::uint64_t checksum_flags_;
  HandOff* hand_off_;  // null for a single core
  Self self_;
  Routes routes_;
  LinkCounters counters_;
  Transmitter transmitter_;
  Resolver resolver_;
  QueueAlarm alarm_;
  rte_mbuf* reserved_ = nullptr;
  Frames<3> arrived_;  // from the port, from other cores, and from this one
  Frames<1> local_;
  std::array<Datagram, 3 * kBurst> datagrams_;
  std::size_t next_queue_ = 0;
  unsigned empty_polls_ = 0;
  Duration allowed_sleep_{};  // not 0 once the alarm is set
};

DpdkLink::DpdkLink(std::shared_ptr<Device> device, const DriverOptions& options, std::size_t core,
                   std::uint8_t dscp)
    : device_(std::move(device)),
      driver_(*device_->driver),
      core_(core),
      port_(driver_.port().id()),
      queues_(queues_of(driver_.port(), core, options.cpus.size())),
      pool_(driver_.port().pool(core)),
      checksum_flags_(driver_.port().checksum_flags()),
      hand_off_(device_->hand_offs.empty() ? nullptr : &device_->hand_offs[core]),
      self_{{driver_.port().mac(), driver_.ip}, options.vlan, dscp},
      routes_(driver_.routes),
      transmitter_(driver_, core,
                   queues_.empty() ? &device_->hand_offs[core % driver_.port().queues()] : nullptr,
                   counters_),
      resolver_(driver_, self_, pool_, transmitter_),
      alarm_(driver_.port(), queues_) {
  alarm_.add(resolver_.socket());
  if (hand_off_ != nullptr) alarm_.add(hand_off_->bell());
  traits = {.wakes = alarm_.works(), .looks_cost = false};
}

LinkStatus DpdkLink::status() const {
  LinkStatus status{.up = driver_.carrier(), .changes = driver_.changes(), .interrupts = wakes()};
  device_->steering.describe(status);
  return status;
}

Link::Duration DpdkLink::doze() {
  if (allowed_sleep_ != Duration::zero()) return std::exchange(allowed_sleep_, {});
  tend();
  if (hand_off_ != nullptr) hand_off_->ask_for_bell();
  // A driver may ring before it has the frame to give. Nothing rings when the port has room again, or a
  // carrier.
  const bool rang = alarm_.set();
  allowed_sleep_ = !transmitter_.idle() ? 100us : (rang || !driver_.carrier() ? 5ms : Duration::max());
  return {};
}

void DpdkLink::tend() {
  const auto now = PortDriver::Time::clock::now();
  if (core_ == 0) driver_.tend(now);
  resolver_.age(now);
}

// Returns how many of the frames came straight from the port.
std::size_t DpdkLink::gather() {
  free_all(arrived_);
  for (std::size_t left = driver_.carrier() ? queues_.size() : 0; left > 0 && arrived_.size() < kBurst;
       --left) {
    if (++next_queue_ >= queues_.size()) next_queue_ = 0;
    append(arrived_, kBurst - arrived_.size(), [&](rte_mbuf** frames, std::uint16_t most) {
      return rte_eth_rx_burst(port_, queues_[next_queue_], frames, most);
    });
  }
  const std::size_t direct = arrived_.size();
  counters_.received += direct;
  backlog = direct == kBurst;
  if (hand_off_ != nullptr) {
    backlog |= append(arrived_, kBurst, [&](rte_mbuf** frames, unsigned most) {
                 return hand_off_->take(Lane::arriving, frames, most);
               }) == kBurst;
    help = transmitter_.relay(*hand_off_);
  }
  for (rte_mbuf* frame : local_) arrived_.push_back(frame);
  local_.clear();
  return direct;
}

std::span<Datagram> DpdkLink::receive() {
  eal::register_thread();
  const std::size_t direct = gather();
  if (resolver_.listening()) resolver_.overhear();
  if (arrived_.empty() && !help) {
    if (!driver_.carrier() || ++empty_polls_ % kPollsPerTending == 0) tend();
    return {};
  }
  allowed_sleep_ = {};
  alarm_.unset();

  std::size_t count = 0;
  Arp arp;
  for (std::size_t index = 0; index < arrived_.size(); ++index) {
    rte_mbuf* const frame = arrived_[index];
    const auto vlan = static_cast<std::uint16_t>(
        (frame->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0 ? frame->vlan_tci & 0xfff : 0);
    // Of a frame that took several buffers this is the first, whose lengths then don't add up.
    const FrameKind kind = checksum_failed(*frame) ? FrameKind::malformed
                                                   : parse_frame({data_of(frame), frame->data_len}, vlan,
                                                                 self_, datagrams_[count], arp);
    switch (kind) {
      case FrameKind::datagram:
        if (const std::size_t owner = device_->steering.core_of(datagrams_[count].port); owner == core_) {
          ++count;
        } else if (owner == Steering::kNobody) {
          ++counters_.foreign;
        } else {
          counters_.handed_off += index < direct ? 1 : 0;
          hand_over(std::exchange(arrived_[index], nullptr), owner);
        }
        break;
      case FrameKind::arp: index < direct ? on_arp(frame, arp) : resolver_.learn(arp.sender); break;
      case FrameKind::echo: answer_ping(frame, datagrams_[count]); break;
      case FrameKind::foreign: ++counters_.foreign; break;
      case FrameKind::fragment: ++counters_.fragmented; break;
      case FrameKind::malformed: ++counters_.malformed; break;
    }
  }
  return std::span(datagrams_).first(count);
}

void DpdkLink::hand_over(rte_mbuf* frame, std::size_t core) {
  help = true;
  if (device_->hand_offs[core].give(Lane::arriving, {&frame, 1}) == 0) transmitter_.drop(frame);
}

// Any core may have asked, so each gets a look.
void DpdkLink::on_arp(rte_mbuf* frame, const Arp& arp) {
  if (arp.request && driver_.owns_address) resolver_.answer(arp.sender);
  resolver_.learn(arp.sender);
  for (std::size_t other = 0; other < device_->hand_offs.size(); ++other) {
    if (other == core_) continue;
    rte_mbuf_refcnt_update(frame, 1);
    hand_over(frame, other);
  }
}

std::span<std::byte> DpdkLink::reserve() {
  if (transmitter_.full()) flush();
  if (transmitter_.full() || local_.size() == kBurst) return {};
  if (reserved_ == nullptr) reserved_ = rte_pktmbuf_alloc(pool_);
  if (reserved_ == nullptr) return {};
  return {data_of(reserved_) + self_.udp_overhead(), driver_.mtu - kIpUdpOverhead};
}

void DpdkLink::commit(std::uint16_t from_port, UdpAddress to, std::size_t size, std::uint8_t spare) {
  rte_mbuf* frame = std::exchange(reserved_, nullptr);
  const bool local = to.ip == self_.ip;
  const std::uint32_t hop = routes_.next_hop(to.ip);
  const auto [mac, stale] = local ? Neighbours::Found{&self_.mac} : resolver_.find(hop);
  if (spare != 0)
    from_port = static_cast<std::uint16_t>(kFirstFreePort + ((from_port + (spare * 1823U)) % kFreePorts));
  write_udp_headers(data_of(frame), self_, from_port, mac != nullptr ? *mac : kBroadcastMac, to, size);
  set_size(frame, self_.udp_overhead() + size);
  if (local) return local_.push_back(frame);
  if (checksum_flags_ != 0) offload_checksums(frame);
  if (mac == nullptr) return resolver_.resolve(hop, frame);
  transmitter_.enqueue(frame);
  if (stale) resolver_.ask(hop);
}

void DpdkLink::offload_checksums(rte_mbuf* frame) const {
  frame->ol_flags |= RTE_MBUF_F_TX_IPV4 | checksum_flags_;
  frame->tx_offload =
      rte_mbuf_tx_offload(self_.ethernet_size(), sizeof(rte_ipv4_hdr), sizeof(rte_udp_hdr), 0, 0, 0, 0);
  if ((checksum_flags_ & RTE_MBUF_F_TX_IP_CKSUM) != 0)
    std::memset(data_of(frame) + self_.ethernet_size() + offsetof(rte_ipv4_hdr, hdr_checksum), 0, 2);
  // The driver writes whatever start its NIC wants for the UDP checksum.
  rte_eth_tx_prepare(port_, queues_.empty() ? 0 : queues_.front(), &frame, 1);
}

// Pings get what room the traffic leaves.
void DpdkLink::answer_ping(rte_mbuf* frame, const Datagram& ping) {
  const bool wanted = driver_.owns_address && !transmitter_.full() && ping.payload.size() + 20 <= driver_.mtu;
  rte_mbuf* reply = wanted ? rte_pktmbuf_alloc(pool_) : nullptr;
  if (reply == nullptr) {
    ++counters_.foreign;
    return;
  }
  Station sender{.ip = ping.from.ip};
  std::memcpy(sender.mac.data(), data_of(frame) + sizeof(Mac), sizeof(Mac));
  set_size(reply, write_echo_reply(data_of(reply), self_, sender, ping.payload));
  transmitter_.enqueue(reply);
}

}  // namespace

std::vector<std::unique_ptr<Link>> make_dpdk_links(const DriverOptions& options,
                                                   std::unique_ptr<PortDriver> driver, std::uint8_t dscp) {
  const auto device = std::make_shared<Device>(options, std::move(driver));
  std::vector<std::unique_ptr<Link>> links(options.cpus.size());
  for (std::size_t core = 0; core < links.size(); ++core)
    links[core] = std::make_unique<DpdkLink>(device, options, core, dscp);
  return links;
}

}  // namespace tagwire::pmd_glue
