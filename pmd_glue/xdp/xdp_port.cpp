// Shares a link's XDP sockets out among its cores, polls them, and picks a bond's member for each frame.
#include "pmd_glue/xdp/xdp_port.hpp"

#include <linux/if_ether.h>

#include <algorithm>
#include <bit>
#include <system_error>
#include <thread>

#include <fmt/format.h>

namespace tagwire::pmd_glue {
namespace {

using namespace std::chrono_literals;

// Of one core. With more than 8 queues, or 4 above MTU 1700, each has less than a peer's usual window.
constexpr std::size_t kReceiveBytes = 16 << 20;
constexpr std::size_t kMostSlots = 1024;
constexpr std::uint32_t kTransmitSlots = 512;
// What a slot of 2 KiB has room for.
constexpr std::uint32_t kSmallMtu = 1700;

constexpr std::size_t kIdleLooksPerTurn = 4;
constexpr std::uint32_t kLooksUntilIdle = 1024;

// The filter takes an untagged frame for a VLAN only from a NIC that has stripped the tag.
void restore_tag(rte_mbuf* frame, std::uint16_t vlan) {
  const std::byte* const type = data_of(frame) + (2 * sizeof(Mac));
  if (((std::to_integer<int>(type[0]) << 8) | std::to_integer<int>(type[1])) == ETH_P_8021Q) return;
  frame->ol_flags |= RTE_MBUF_F_RX_VLAN_STRIPPED;
  frame->vlan_tci = vlan;
}

// A flow keeps to one NIC while the choice stays the same, so its frames stay in order.
std::size_t pick(std::uint32_t senders, std::uint32_t flow) {
  if (!std::has_single_bit(senders)) {
    for (std::uint32_t skip = flow % std::popcount(senders); skip > 0; --skip) senders &= senders - 1;
  }
  return std::countr_zero(senders);
}

}  // namespace

XdpPort::XdpPort(const std::string& link, const std::vector<int>& cpus, const PoolSpec& pool)
    : Port(link, cpus, pool, ""), link_(link), filter_(link), lanes_(cpus.size()) {}

void XdpPort::set_layout(XdpLayout layout) {
  const std::scoped_lock lock(mutex_);
  layout_ = std::move(layout);
}

void XdpPort::open() {
  const std::scoped_lock lock(mutex_);
  filter_.attach(layout_);
  // virtio-net adds channels for a program.
  for (XdpLayout::Nic& nic : layout_.nics) nic.count_channels(link_);
  // A core that has a lane can send on every NIC.
  std::size_t lanes = lanes_.size();
  for (const XdpLayout::Nic& nic : layout_.nics)
    lanes = std::min<std::size_t>({lanes, nic.channels.receive, nic.channels.transmit});
  const std::uint32_t slot_size = layout_.mtu <= kSmallMtu ? 2048 : 4096;
  // An even number, for whole pages.
  const auto slots = static_cast<std::uint32_t>(
      std::min(kMostSlots, lanes * kReceiveBytes / slot_size / layout_.receive_queues() / 2 * 2));

  XdpSocket::Spec spec{.slot_size = slot_size, .receive_slots = slots};
  for (std::size_t index = 0; index < layout_.nics.size(); ++index) {
    const XdpLayout::Nic& nic = layout_.nics[index];
    for (std::uint32_t queue = 0; queue < nic.channels.receive; ++queue) {
      spec.queue = queue;
      spec.transmit_slots = queue < lanes ? kTransmitSlots : 0;
      XdpSocket& socket = bind(nic, spec);
      filter_.lead(index, queue, socket.descriptor());
      lanes_[queue % lanes].receivers.push_back({&socket, 0});
      if (queue < lanes) lanes_[queue].senders.push_back(&socket);
    }
  }
  shape.queues = static_cast<std::uint16_t>(lanes);
  shape.ring = static_cast<std::uint16_t>(slots);
  shape.mac = {layout_.mac};
  set_senders(layout_.senders);
}

XdpSocket& XdpPort::bind(const XdpLayout::Nic& nic, XdpSocket::Spec spec) {
  // The kernel frees a queue some time after its last socket has closed.
  for (auto patience = 10ms;; patience *= 2) {
    try {
      return sockets_.emplace_back(nic.name, spec);
    } catch (const std::system_error& error) {
      const int number = error.code().value();
      if (number == EBUSY && patience < 2s) {
        std::this_thread::sleep_for(patience);
        continue;
      }
      const char* const cure = number == EBUSY ? "stop the program that has an XDP socket there"
                               : number == ENOBUFS || number == EPERM
                                   ? "raise `ulimit -l`, or give CAP_IPC_LOCK"
                               : number == EMFILE ? "raise the limit on open files"
                                                  : "use af_packet or udp";
      throw LinkError(LinkError::Kind::system, link_,
                      fmt::format("cannot open an XDP socket on queue {} of {} ({}); {}", spec.queue,
                                  nic.name, error.code().message(), cure));
    }
  }
}

// The program stays, and passes all frames to the kernel.
void XdpPort::close() {
  const std::scoped_lock lock(mutex_);
  past_losses_ = losses();
  for (Lane& lane : lanes_) {
    lane.receivers.clear();
    lane.senders.clear();
    lane.busy = 0;
  }
  sockets_.clear();
}

void XdpPort::Traffic::add(std::span<rte_mbuf* const> moved) {
  std::uint64_t total = bytes.load(std::memory_order_relaxed);
  for (const rte_mbuf* frame : moved) total += frame->data_len;
  bytes.store(total, std::memory_order_relaxed);
  frames.store(frames.load(std::memory_order_relaxed) + moved.size(), std::memory_order_relaxed);
}

std::size_t XdpPort::Lane::gather(rte_mempool* pool, rte_mbuf** frames, std::size_t most) {
  std::size_t count = 0;
  const auto look = [&](Receiver& receiver) {
    const std::size_t got = receiver.socket->receive(pool, frames + count, most - count);
    receiver.empty_looks = got > 0 ? 0 : receiver.empty_looks + 1;
    count += got;
    return got > 0;
  };
  // The idle ones go first, so that a full load does not starve them. Around a sleep none may be missed.
  const std::size_t idle = receivers.size() - busy;
  for (std::size_t left = dozing ? idle : std::min(idle, kIdleLooksPerTurn); left > 0 && count < most;
       --left) {
    next_idle = next_idle + 1 < receivers.size() ? std::max(next_idle + 1, busy) : busy;
    if (look(receivers[next_idle])) std::swap(receivers[next_idle], receivers[busy++]);
  }
  for (std::size_t left = busy; left > 0 && count < most; --left) {
    if (++next_busy >= busy) next_busy = 0;
    if (!look(receivers[next_busy]) && receivers[next_busy].empty_looks > kLooksUntilIdle)
      std::swap(receivers[next_busy], receivers[--busy]);
  }
  dozing &= count == 0;
  return count;
}

void XdpPort::Lane::flush() {
  unsent = false;
  for (XdpSocket* socket : senders) unsent |= !socket->flush();
}

std::size_t XdpPort::receive(std::uint16_t queue, rte_mbuf** frames, std::uint16_t most) {
  Lane& lane = lanes_[queue];
  if (lane.unsent) lane.flush();
  const std::span arrived(frames, lane.gather(pool(queue), frames, most));
  if (arrived.empty()) return 0;
  lane.received.add(arrived);
  if (const std::uint16_t vlan = settings().vlan; vlan != 0) {
    for (rte_mbuf* frame : arrived) restore_tag(frame, vlan);
  }
  return arrived.size();
}

std::size_t XdpPort::transmit(std::uint16_t queue, std::span<rte_mbuf*> frames) {
  Lane& lane = lanes_[queue];
  const std::uint32_t senders = senders_.load(std::memory_order_relaxed);
  std::size_t count = 0;
  while (senders != 0 && count < frames.size() &&
         lane.senders[pick(senders, frames[count]->hash.usr)]->push(frames[count]))
    ++count;
  lane.flush();
  lane.sent.add(frames.first(count));
  rte_pktmbuf_free_bulk(frames.data(), static_cast<unsigned>(count));
  return count;
}

// All are idle from here on, so that the next turn cannot pass over one as it becomes so.
bool XdpPort::prepare_sleep(std::uint16_t queue) {
  Lane& lane = lanes_[queue];
  lane.dozing = true;
  lane.busy = 0;
  return !lane.unsent;
}

std::vector<int> XdpPort::sockets(std::uint16_t queue) const {
  std::vector<int> all(lanes_[queue].receivers.size());
  std::ranges::transform(lanes_[queue].receivers, all.begin(),
                         [](const Receiver& each) { return each.socket->descriptor(); });
  return all;
}

PortControl::Facts XdpPort::facts() const {
  const std::scoped_lock lock(mutex_);
  PortControl::Facts facts{.driver = "net_af_xdp", .mac = mac(), .queues = sockets_.size()};
  for (std::size_t index = 0; index < layout_.nics.size(); ++index)
    facts.speed_mbps += ((senders_ >> index) & 1) != 0 ? speed_mbps(layout_.nics[index].name) : 0;
  return facts;
}

XdpPort::Losses XdpPort::losses() const {
  Losses all = past_losses_;
  for (const XdpSocket& socket : sockets_) {
    const xdp_statistics counts = socket.kernel_counts();
    all.missed += counts.rx_dropped + counts.rx_ring_full;
    all.receive_errors += counts.rx_invalid_descs;
    all.transmit_errors += counts.tx_invalid_descs;
    all.without_buffer += socket.dropped;
  }
  return all;
}

// The names are those of every DPDK port.
std::vector<PortControl::Xstat> XdpPort::xstats() const {
  const std::scoped_lock lock(mutex_);
  const Losses lost = losses();
  std::vector<PortControl::Xstat> all{{"rx_good_packets"},
                                      {"tx_good_packets"},
                                      {"rx_good_bytes"},
                                      {"tx_good_bytes"},
                                      {"rx_missed_errors", lost.missed},
                                      {"rx_errors", lost.receive_errors},
                                      {"tx_errors", lost.transmit_errors},
                                      {"rx_mbuf_allocation_errors", lost.without_buffer}};
  for (const Lane& lane : lanes_) {
    all[0].value += lane.received.frames;
    all[1].value += lane.sent.frames;
    all[2].value += lane.received.bytes;
    all[3].value += lane.sent.bytes;
  }
  return all;
}

}  // namespace tagwire::pmd_glue
