#pragma once

#include <algorithm>

#include "engine/base/types.hpp"

namespace tagwire::transport {

// How many bytes may be in flight: slow start, then additive increase, and a cut for each round trip
// that loses a packet.
class Congestion {
 public:
  explicit Congestion(std::size_t datagram) : datagram_(datagram), window_(kInitialPackets * datagram) {}

  [[nodiscard]] std::size_t window() const { return window_; }

  // `in_flight` is from before the acknowledgement. A window that was not in use does not grow.
  void on_acked(std::size_t bytes, std::size_t in_flight) {
    if (2 * in_flight < window_ || window_ == kMaxWindow) return;
    window_ = std::min(kMaxWindow, window_ + (slow_start_ ? bytes : datagram_ * bytes / window_));
  }

  void on_lost(Time sent_at, Time now) {
    if (sent_at <= last_cut_) return;
    last_cut_ = now;
    slow_start_ = false;
    window_ = std::max(kMinPackets * datagram_, window_ * 7 / 10);
  }

 private:
  static constexpr std::size_t kInitialPackets = 16;
  static constexpr std::size_t kMinPackets = 4;
  // 100 Gb/s for 80 microseconds, and less than the 1024 descriptors of a usual receive ring hold.
  static constexpr std::size_t kMaxWindow = 1 << 20;

  std::size_t datagram_;
  std::size_t window_;
  Time last_cut_;
  bool slow_start_ = true;
};

}  // namespace tagwire::transport
