// Batches one core's outgoing frames, and sends them on its own transmit queue or another core's.
#pragma once

#include "pmd_glue/dpdk/hand_off.hpp"
#include "pmd_glue/dpdk/port_driver.hpp"

namespace tagwire::pmd_glue {

class Transmitter {
 public:
  Transmitter(PortDriver& driver, LinkCounters& counters) : driver_(driver), counters_(counters) {}
  Transmitter(const Transmitter&) = delete;
  Transmitter& operator=(const Transmitter&) = delete;
  ~Transmitter() {
    flush();
    free_all(outgoing_);
  }

  // It sends on a queue of the port, or by way of another core. With neither, it drops what it gets.
  void attach(std::uint16_t queue) {
    port_ = &driver_.port();
    queue_ = queue;
  }
  void attach(HandOff& by_way_of) { by_way_of_ = &by_way_of; }
  void detach() {
    port_ = nullptr;
    by_way_of_ = nullptr;
    drop_all();
  }

  // There is room for as many again, which is for address lookups and what they release.
  [[nodiscard]] bool full() const { return size() >= Link::kBurst; }
  [[nodiscard]] std::size_t size() const { return outgoing_.size(); }

  void enqueue(rte_mbuf* frame) {
    if (!driver_.carrier() || outgoing_.size() == outgoing_.capacity()) return drop(frame);
    outgoing_.push_back(frame);
  }

  void drop(rte_mbuf* frame) {
    rte_pktmbuf_free(frame);
    ++counters_.unsent;
  }

  // Sends for the cores that have no queue. True if there was anything.
  bool relay(HandOff& own) {
    const bool any =
        !full() && append(outgoing_, Link::kBurst - outgoing_.size(), [&](rte_mbuf** frames, unsigned most) {
                     return own.take(HandOff::Lane::leaving, frames, most);
                   }) > 0;
    flush();
    return any;
  }

  [[nodiscard]] bool idle() const { return outgoing_.empty(); }

  void flush() {
    if (outgoing_.empty()) return;
    std::size_t sent = 0;
    if (by_way_of_ != nullptr) {
      sent = by_way_of_->give(HandOff::Lane::leaving, {outgoing_.data(), outgoing_.size()});
    } else if (port_ != nullptr && driver_.carrier()) {
      errno = 0;
      sent = port_->transmit(queue_, {outgoing_.data(), outgoing_.size()});
      if (errno == ENOBUFS) counters_.unsent += driver_.drop_refused(queue_);
      counters_.sent += sent;
    }
    outgoing_.erase(outgoing_.begin(), outgoing_.begin() + static_cast<std::ptrdiff_t>(sent));
    if (sent > 0) {
      stalled_since_ = {};
    } else if (stalled_since_ == PortDriver::Time{}) {
      stalled_since_ = PortDriver::Time::clock::now();
    } else if (PortDriver::Time::clock::now() - stalled_since_ > kMaxStall) {
      drop_all();
    }
  }

 private:
  // A port that takes nothing for this long has its backlog dropped, so local traffic can go on.
  static constexpr auto kMaxStall = std::chrono::milliseconds(100);

  void drop_all() {
    counters_.unsent += outgoing_.size();
    free_all(outgoing_);
  }

  PortDriver& driver_;
  Port* port_ = nullptr;
  std::uint16_t queue_ = 0;
  HandOff* by_way_of_ = nullptr;
  LinkCounters& counters_;
  Frames<2> outgoing_;
  PortDriver::Time stalled_since_;
};

}  // namespace tagwire::pmd_glue
