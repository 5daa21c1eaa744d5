// One core's receive and transmit path on a DPDK port, with address lookups, ping replies and hand-offs
// between cores.
#include "pmd_glue/dpdk/dpdk_link.hpp"

#include <rte_ethdev.h>
#include <rte_ip.h>

#include "pmd_glue/arrivals.hpp"
#include "pmd_glue/dpdk/device.hpp"
#include "pmd_glue/dpdk/eal.hpp"
#include "pmd_glue/dpdk/queue_alarm.hpp"
#include "pmd_glue/dpdk/resolver.hpp"
#include "pmd_glue/net/kernel_routes.hpp"
#include "pmd_glue/socket/host_path.hpp"

namespace tagwire::pmd_glue {
namespace {

using namespace std::chrono_literals;
using Lane = HandOff::Lane;

// Empty polls between two looks at the clock.
constexpr unsigned kPollsPerTending = 256;

struct PortBinding final : Binding {
  PortBinding(std::shared_ptr<Device> shared, HostPath::Sockets held, PortWish wish, std::size_t core)
      : device(std::move(shared)), sockets(std::move(held)) {
    share = wish.share;
    port = device->steering.take(sockets.empty() ? wish.port : sockets.front()->port, share, core);
  }
  ~PortBinding() override { device->steering.release(port, share); }

  std::shared_ptr<Device> device;
  HostPath::Sockets sockets;
};

bool checksum_failed(const rte_mbuf& frame) {
  return (frame.ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) == RTE_MBUF_F_RX_IP_CKSUM_BAD ||
         (frame.ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_BAD;
}

// Whether two frames start with the same bytes, and the port has said the same of both.
bool alike(rte_mbuf* first, rte_mbuf* second, std::size_t bytes) {
  return first->data_len == second->data_len && first->ol_flags == second->ol_flags &&
         first->vlan_tci == second->vlan_tci && std::memcmp(data_of(first), data_of(second), bytes) == 0;
}

class DpdkLink final : public Link {
 public:
  DpdkLink(std::shared_ptr<Device> device, const std::string& link, std::size_t core, std::uint8_t dscp);
  ~DpdkLink() override {
    transmitter_.flush();
    leave_port();
    device_->seats[core_].seen = Device::Seat::kEmpty;
    rte_pktmbuf_free_bulk(reserved_.data() + used_, static_cast<unsigned>(kBurst - used_));
    free_all(arrived_);
    free_all(local_);
  }

  [[nodiscard]] LinkAddress address() const override;
  [[nodiscard]] LinkStatus status() const override;
  [[nodiscard]] PortControl* control() const override { return device_.get(); }
  std::unique_ptr<Binding> bind(PortWish wish) override {
    auto binding =
        std::make_unique<PortBinding>(device_, host_ ? host_->bind(wish) : HostPath::Sockets(), wish, core_);
    // A driver refills its ring in batches.
    binding->room_packets = driver_.port().ring() * 3 / 4;
    return binding;
  }
  void listen(const Binding& binding) override {
    if (host_) host_->listen(static_cast<const PortBinding&>(binding).sockets);
  }
  void forget(const Binding& binding) override {
    if (host_) host_->forget(static_cast<const PortBinding&>(binding).sockets);
  }
  std::uint32_t mtu_towards(const AddressPair& /*ends*/) override { return driver_.mtu; }

  [[nodiscard]] int descriptor() const override { return alarm_.descriptor(); }
  Duration doze() override;

  std::span<const Arrival> receive() override;
  Burst* reserve() override;
  void commit(std::uint16_t from_port, const AddressPair& ends, Sending how) override;
  void flush() override {
    transmitter_.flush();
    if (host_) host_->flush();
    // Here it delays no packet.
    if (used_ > 0) replace_buffers();
  }

  [[nodiscard]] LinkCounters counters() const override { return counters_; }
  Neighbour neighbour(const Ip& ip) override {
    if (ip == self_.for_peer(ip) || (host_ && host_->leads_to(ip))) return {};
    const Mac* const mac = resolver_.find(next_hop(ip)).mac;
    return {next_hop(ip), mac != nullptr ? std::optional(*mac) : std::nullopt};
  }

 private:
  Ip next_hop(const Ip& ip) {
    if (!kernel_routes_) return routes_.next_hop(ip);
    return kernel_routes_->next_hop(ip, driver_.owns_address ? Ip() : self_.for_peer(ip), interface_,
                                    driver_.routes_version);
  }
  void replace_buffers();
  void follow_phase();
  void leave_port();
  std::size_t gather();
  std::span<std::byte> sort(rte_mbuf*& frame, bool direct);
  void tend();
  void hand_over(rte_mbuf* frame, std::size_t core);
  void on_lookup(rte_mbuf* frame, const Lookup& lookup);
  void answer_ping(rte_mbuf* frame, const Datagram& ping);
  void finish_checksums(rte_mbuf* frame, bool v4) const;

  std::shared_ptr<Device> device_;
  PortDriver& driver_;
  std::size_t core_;
  std::uint64_t phase_ = 0;  // the device's, as last seen
  Port* port_ = nullptr;     // while the core has a queue of it
  std::uint16_t queue_;
  rte_mempool* pool_;
  std::uint64_t checksum_flags_ = 0;
  HandOff* hand_off_;  // null for a single core
  Self self_;
  Routes routes_;
  std::optional<KernelRoutes> kernel_routes_;  // in their place
  int interface_ = driver_.interface_index;
  LinkCounters counters_;
  Transmitter transmitter_;
  Resolver resolver_;
  std::unique_ptr<HostPath> host_;  // null if the kernel does not share the address
  QueueAlarm alarm_;
  std::array<rte_mbuf*, kBurst> reserved_{};  // the burst's buffers
  std::size_t used_ = kBurst;                 // this many of the first have gone out, and are to be replaced
  Burst burst_;
  Frames<3> arrived_;  // from the port, from other cores, and from this one
  Frames<1> local_;
  Arrivals<3 * kBurst> arrivals_;
  unsigned empty_polls_ = 0;
  Duration allowed_sleep_{};  // not 0 once the alarm is set
};

DpdkLink::DpdkLink(std::shared_ptr<Device> device, const std::string& link, std::size_t core,
                   std::uint8_t dscp)
    : device_(std::move(device)),
      driver_(*device_->driver),
      core_(core),
      queue_(static_cast<std::uint16_t>(core)),
      pool_(driver_.port().pool(core)),
      hand_off_(device_->hand_offs.empty() ? nullptr : &device_->hand_offs[core]),
      self_{driver_.addresses, {}, driver_.vlan, dscp},
      routes_(driver_.routes),
      transmitter_(driver_, counters_),
      resolver_(driver_, self_, pool_, transmitter_),
      host_(driver_.owns_address
                ? nullptr
                : std::make_unique<HostPath>(link, self_, driver_.interface_index, driver_.mtu)) {
  for (const int descriptor : host_ ? host_->descriptors() : std::vector<int>()) alarm_.add(descriptor);
  if (interface_ != 0 && driver_.vlan == 0 && driver_.routes.empty()) kernel_routes_.emplace();
  alarm_.add(resolver_.socket());
  alarm_.add(device_->seats[core].bell.get());
  if (hand_off_ != nullptr) alarm_.add(hand_off_->bell());
  follow_phase();
  traits = {.wakes = alarm_.works(), .looks_cost = false, .takes_joined = driver_.takes_joined};
}

void DpdkLink::leave_port() {
  port_ = nullptr;
  checksum_flags_ = 0;
  transmitter_.detach();
  alarm_.detach();
}

[[gnu::cold, gnu::noinline]] void DpdkLink::follow_phase() {
  phase_ = device_->phase();
  allowed_sleep_ = {};
  leave_port();
  if (Port& port = driver_.port(); phase_ % 2 == 0) {
    self_.mac = port.mac();
    interface_ = driver_.interface_index;
    checksum_flags_ = port.checksum_flags();
    resolver_.bind();
    if (core_ < port.queues()) {
      port_ = &port;
      transmitter_.attach(queue_);
      alarm_.attach(port, queue_);
    } else {
      transmitter_.attach(device_->hand_offs[core_ % port.queues()]);
    }
  }
  device_->seats[core_].seen = phase_;
}

LinkAddress DpdkLink::address() const {
  const auto network_of = [this](const Ip& ip) {
    const auto known = std::ranges::find(driver_.networks, ip, &Prefix::ip);
    return known != driver_.networks.end() ? *known : Prefix(ip, ip.is_v4() ? 32 : 128);
  };
  return {self_.first(), driver_.mtu, network_of(self_.v4), network_of(self_.v6)};
}

LinkStatus DpdkLink::status() const {
  LinkStatus status = device_->status();
  status.interrupts = wakes();
  return status;
}

Link::Duration DpdkLink::doze() {
  if (host_) host_->look_next_time();
  if (allowed_sleep_ != Duration::zero()) return std::exchange(allowed_sleep_, {});
  tend();
  if (hand_off_ != nullptr) hand_off_->ask_for_bell();
  // A driver may ring before it has the frame to give. Nothing rings when the port has room again, or a
  // carrier.
  const bool rang = alarm_.set();
  const bool sending = (port_ != nullptr && !port_->prepare_sleep(queue_)) || !transmitter_.idle();
  const bool lost_alarm = wakes() && !alarm_.works();
  allowed_sleep_ = sending || lost_alarm ? 100us : (rang || !driver_.carrier() ? 5ms : Duration::max());
  return {};
}

void DpdkLink::tend() {
  const auto now = PortDriver::Time::clock::now();
  resolver_.age(now);
  if (core_ != 0) return;
  driver_.tend(now);
  if (const AddressClaim::Step step = device_->claim.take_step(now); step != AddressClaim::Step::none)
    resolver_.claim(step == AddressClaim::Step::announce);
}

// Returns how many of the frames came straight from the port.
std::size_t DpdkLink::gather() {
  free_all(arrived_);
  if (port_ != nullptr && driver_.carrier())
    append(arrived_, kBurst,
           [&](rte_mbuf** frames, std::uint16_t most) { return port_->receive(queue_, frames, most); });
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

std::span<const Arrival> DpdkLink::receive() {
  eal::register_thread();
  if (device_->phase() != phase_) [[unlikely]]
    follow_phase();
  if (host_ && host_->wants_look()) {
    if (const std::span<const Arrival> arrivals = host_->receive(); !arrivals.empty()) {
      allowed_sleep_ = {};
      return arrivals;
    }
  }
  const std::size_t direct = gather();
  if (resolver_.listening()) resolver_.overhear();
  if (arrived_.empty() && !help) {
    if (!driver_.carrier() || ++empty_polls_ % kPollsPerTending == 0) tend();
    return {};
  }
  allowed_sleep_ = {};
  alarm_.unset();

  arrivals_.clear();
  for (rte_mbuf* frame : arrived_) rte_prefetch0(data_of(frame));
  for (std::size_t index = 0; index < arrived_.size();) {
    rte_mbuf*& first = arrived_[index];
    const std::span<std::byte> datagram = sort(first, index < direct);
    ++index;
    if (datagram.empty()) continue;
    // The frames of a run have the same headers, so only the first is parsed.
    const auto headers = static_cast<std::size_t>(datagram.data() - data_of(first));
    const std::size_t steering = std::min(datagram.size(), Share::kSteeringBytes);
    for (; index < arrived_.size() && alike(first, arrived_[index], headers + steering); ++index)
      arrivals_.add_alike({data_of(arrived_[index]) + headers, datagram.size()});
  }
  return arrivals_.all();
}

// Deals with one frame, and returns its datagram if that is for this core.
std::span<std::byte> DpdkLink::sort(rte_mbuf*& frame, bool direct) {
  const auto vlan = static_cast<std::uint16_t>(
      (frame->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0 ? frame->vlan_tci & 0xfff : 0);
  Datagram datagram;
  Lookup lookup;
  // Of a frame that took several buffers this is the first, whose lengths then don't add up.
  switch (checksum_failed(*frame)
              ? FrameKind::malformed
              : parse_frame({data_of(frame), frame->data_len}, vlan, self_, datagram, lookup)) {
    case FrameKind::datagram: {
      const std::size_t owner = device_->steering.core_for(datagram.port, datagram.payload);
      if (owner == core_) {
        arrivals_.add(datagram, datagram.payload);
        return datagram.payload;
      }
      if (owner == Steering::kNobody) {
        ++counters_.foreign;
      } else {
        counters_.handed_off += direct ? 1 : 0;
        hand_over(std::exchange(frame, nullptr), owner);
      }
      break;
    }
    case FrameKind::lookup: direct ? on_lookup(frame, lookup) : resolver_.learn(lookup); break;
    case FrameKind::echo: answer_ping(frame, datagram); break;
    case FrameKind::foreign: ++counters_.foreign; break;
    case FrameKind::fragment: ++counters_.fragmented; break;
    case FrameKind::malformed: ++counters_.malformed; break;
  }
  return {};
}

void DpdkLink::hand_over(rte_mbuf* frame, std::size_t core) {
  help = true;
  if (device_->hand_offs[core].give(Lane::arriving, {&frame, 1}) == 0) transmitter_.drop(frame);
}

// Any core may have asked, so each gets a look.
void DpdkLink::on_lookup(rte_mbuf* frame, const Lookup& lookup) {
  if (const Ip& claimed = lookup.sender.ip;
      claimed && claimed == self_.for_peer(claimed) && driver_.has_neighbours) {
    if (driver_.owns_address && lookup.sender.mac != self_.mac) device_->claim.on_rival(lookup.sender);
    return;
  }
  if (lookup.request && driver_.owns_address) resolver_.answer(lookup);
  resolver_.learn(lookup);
  for (std::size_t other = 0; other < device_->hand_offs.size(); ++other) {
    if (other == core_) continue;
    rte_mbuf_refcnt_update(frame, 1);
    hand_over(frame, other);
  }
}

void DpdkLink::replace_buffers() {
  if (rte_pktmbuf_alloc_bulk(pool_, reserved_.data(), static_cast<unsigned>(used_)) != 0) return;
  for (; used_ > 0; --used_)
    burst_.set_place(used_ - 1, data_of(reserved_[used_ - 1]) + self_.ethernet_size() + kIpv4UdpOverhead);
}

Burst* DpdkLink::reserve() {
  if (transmitter_.full()) flush();
  if (used_ > 0) replace_buffers();
  const std::size_t waiting = std::max(transmitter_.size(), local_.size());
  return waiting < kBurst && used_ == 0 ? &burst_.lend_places(kBurst - waiting) : nullptr;
}

void DpdkLink::commit(std::uint16_t from_port, const AddressPair& ends, Sending how) {
  const UdpAddress& to = ends.remote;
  const bool v4 = to.ip.is_v4();
  const Ip& own = self_.for_peer(to.ip);
  const bool local = to.ip == own && (!host_ || device_->steering.is_taken(to.port));
  if (!own || (!local && host_ && host_->leads_to(to.ip))) [[unlikely]] {
    for (const std::span<std::byte> datagram : burst_.datagrams())
      counters_.unsent += own && host_->send(from_port, to, datagram) ? 0 : 1;
    return;
  }

  const Ip hop = local ? to.ip : next_hop(to.ip);
  const auto [mac, stale] = local ? Neighbours::Found{&self_.mac} : resolver_.find(hop);
  if (how.spare != 0)
    from_port = static_cast<std::uint16_t>(kFirstFreePort + ((from_port + (how.spare * 1823U)) % kFreePorts));
  // A bond chooses its member by this.
  const auto hash = static_cast<std::uint32_t>(
      ((to.ip.hash() + from_port + (std::uint64_t{to.port} << 16)) * 0x9e3779b97f4a7c15) >> 32);
  const std::size_t headers = self_.ethernet_size() + to.ip.udp_overhead();
  const std::span frames = std::span(reserved_).first(used_ = burst_.size());
  for (std::size_t index = 0; index < frames.size(); ++index) {
    rte_mbuf* const frame = frames[index];
    const std::size_t size = burst_.datagrams()[index].size();
    // IPv6's longer header starts in the buffer's headroom.
    if (!v4) frame->data_off -= std::uint16_t{kIpv6UdpOverhead - kIpv4UdpOverhead};
    set_size(frame, headers + size);
    frame->hash.usr = hash;
    if (index > 0 && frames[index - 1]->data_len == frame->data_len) {
      std::memcpy(data_of(frame), data_of(frames[index - 1]), headers);
    } else {
      write_udp_headers(data_of(frame), self_, from_port, mac != nullptr ? *mac : kBroadcastMac, to, size);
    }
  }
  for (rte_mbuf* const frame : frames) {
    if (local) {
      local_.push_back(frame);
      continue;
    }
    if (checksum_flags_ != 0 || !v4) finish_checksums(frame, v4);
    mac != nullptr ? transmitter_.enqueue(frame) : resolver_.resolve(hop, frame);
  }
  if (mac != nullptr && stale) resolver_.ask(hop);
}

void DpdkLink::finish_checksums(rte_mbuf* frame, bool v4) const {
  const std::span packet = std::span(data_of(frame), frame->data_len).subspan(self_.ethernet_size());
  if (!v4 && (checksum_flags_ & RTE_MBUF_F_TX_UDP_CKSUM) == 0) return write_udp_checksum(packet);
  frame->ol_flags |= v4 ? RTE_MBUF_F_TX_IPV4 | checksum_flags_ : RTE_MBUF_F_TX_IPV6 | RTE_MBUF_F_TX_UDP_CKSUM;
  frame->tx_offload =
      rte_mbuf_tx_offload(self_.ethernet_size(), v4 ? sizeof(rte_ipv4_hdr) : sizeof(rte_ipv6_hdr),
                          sizeof(rte_udp_hdr), 0, 0, 0, 0);
  if ((frame->ol_flags & RTE_MBUF_F_TX_IP_CKSUM) != 0)
    std::memset(&packet[offsetof(rte_ipv4_hdr, hdr_checksum)], 0, 2);
  // The driver writes whatever start its NIC wants for the UDP checksum.
  rte_eth_tx_prepare(driver_.port().id(), port_ != nullptr ? queue_ : 0, &frame, 1);
}

// Pings get what room the traffic leaves.
void DpdkLink::answer_ping(rte_mbuf* frame, const Datagram& ping) {
  Station sender{.ip = ping.ends.remote.ip};
  const bool wanted = driver_.owns_address && !transmitter_.full() &&
                      ping.payload.size() + sender.ip.udp_overhead() - sizeof(rte_udp_hdr) <= driver_.mtu;
  rte_mbuf* reply = wanted ? rte_pktmbuf_alloc(pool_) : nullptr;
  if (reply == nullptr) {
    ++counters_.foreign;
    return;
  }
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
    links[core] = std::make_unique<DpdkLink>(device, options.link, core, dscp);
  device->start_watching();
  return links;
}

}  // namespace tagwire::pmd_glue
