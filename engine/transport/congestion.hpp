// Delay-based congestion control, modelled on Swift: it decides how many bytes may be in flight.
#pragma once

#include <algorithm>
#include <array>

#include "engine/base/types.hpp"

namespace tagwire::transport {

// Once in each round trip, the window is cut if that round's lowest delay was above a target, and else it
// grows a little. The lowest, since only a queue that stands is congestion. A cut is deep enough to empty
// the queue, so that a flow which joined it late finds the path's true delay. Below a few packets the window
// is paced, and it can go far below one. docs/transport.md has the rules and their reasons.
class Congestion {
 public:
  // 100 Gb/s for 80 microseconds, and less than the 1024 descriptors of a usual receive ring hold.
  static constexpr std::size_t kMaxWindow = 1 << 20;

  explicit Congestion(std::size_t datagram);

  [[nodiscard]] std::size_t window() const { return window_; }
  [[nodiscard]] bool paced() const { return window_ < kPacedPackets * datagram_; }
  [[nodiscard]] Time next_send() const { return next_send_; }

  void on_sent(std::size_t bytes, std::size_t in_flight, Time now) {
    round_.used |= 2 * in_flight >= window_;
    if (!paced()) return;
    last_sent_ = now;
    last_bytes_ = bytes;
    round_.used = true;
    pace();
  }

  // A packet of `bytes` took `whole` there and back, and at least `network` of that outside the two hosts.
  void on_delay(std::size_t bytes, Duration whole, Duration network);
  // Returns the lowest round trip for that size.
  Duration lower_base(std::size_t bytes, Duration whole);
  void on_acked(std::size_t packets, std::size_t bytes, std::uint32_t marks);
  void on_lost() { ++round_.lost; }

  // Call when a packet is acknowledged that was sent after the last call.
  void end_round(Time now);

  void set_datagram(std::size_t datagram) {
    if (std::exchange(datagram_, datagram) != datagram) forget_base();
  }
  // Packets take another way now, whose delay may differ.
  void forget_base() { base_.fill(Duration::max()); }

 private:
  static constexpr std::size_t kInitialWindow = 24 << 10;
  static constexpr std::size_t kPacedPackets = 4;

  struct Round {
    Duration whole = Duration::max();  // the lowest
    // Of the sample that was furthest below its target.
    Duration excess = Duration::max();
    Duration delay{};
    Duration base{};
    std::uint32_t acked = 0;
    std::uint32_t marked = 0;
    std::uint32_t lost = 0;
    bool used = false;  // a window that is not in use does not grow
  };

  void pace();
  void resize(double window);
  void doubt_base();
  [[nodiscard]] bool measured() const { return round_.excess != Duration::max(); }
  [[nodiscard]] bool queued() const;
  [[nodiscard]] double freshness() const;
  [[nodiscard]] bool gentle() const;
  double growth();
  [[nodiscard]] double delay_factor() const;
  double mark_factor();
  double loss_factor();

  std::size_t datagram_;
  std::size_t window_ = 0;
  Time next_send_;
  Round round_;
  Duration target_{};
  float mark_rate_ = 0;
  float loss_rate_ = 0;
  std::uint8_t clear_rounds_ = 0;  // in a row, with no queue
  std::uint16_t rounds_far_above_ = 0;
  std::uint16_t paced_rounds_ = 0;
  std::uint8_t cuts_ = 0;
  bool slow_start_ = true;
  bool just_cut_ = false;
  bool yielding_ = false;  // to a queue that is not its own, so the base does not raise the target
  Time last_sent_;
  std::size_t last_bytes_ = 0;
  Duration pace_delay_{};
  // The lowest round trip, for each quarter of the packet sizes: on a slow link the size decides it.
  std::array<Duration, 4> base_{};
};

}  // namespace tagwire::transport
