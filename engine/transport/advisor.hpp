// The receiver's part in congestion control: what it tells each sender that reports its rate.
#pragma once

#include <algorithm>

#include "engine/transport/config.hpp"
#include "engine/wire/frames.hpp"

namespace tagwire::transport {

// Only the receiver sees all of an incast. It keeps a running mean of the rates that the senders report, and
// each moves towards that. What the fast ones give up is what the slow ones take, so the queue does not move.
class Advisor {
 public:
  explicit Advisor(const Config& config) : room_(config.receive_room), wall_clock_(config.wall_clock) {}

  // In bytes per second, or 0 from a sender that sees no queue.
  void on_report(wire::SessionId sender, std::uint64_t rate, Time now) {
    if (rate == 0) return;
    if (std::exchange(last_sender_, sender) != sender) others_stale_at_ = stale_at_;
    if (now > std::exchange(stale_at_, now + kMemory)) reports_ = 0;
    reports_ = std::min(reports_ + 1, kReports);
    // Once the mean has settled, a report counts as twice the mean at most, so one cannot drag it far.
    const double value = std::min(static_cast<double>(rate), reports_ < kReports ? kHighestRate : 2 * mean_);
    mean_ += (value - mean_) / reports_;
  }

  [[nodiscard]] std::uint64_t clock(Time now) const {
    return static_cast<std::uint64_t>(
        (now.time_since_epoch() + (wall_clock_ != nullptr ? *wall_clock_ : Duration())).count());
  }

  // A sender that is alone gets no mean, which would only hold it to its own past.
  [[nodiscard]] wire::Advice advice(wire::SessionId sender, Time now, std::size_t datagram) const {
    const bool alone = now > (sender == last_sender_ ? others_stale_at_ : stale_at_);
    return {.clock = clock(now),
            .mean_rate = alone ? 0 : static_cast<std::uint64_t>(mean_),
            .room = std::min(room_.bytes, std::min(room_.packets, room_.bytes) * datagram)};
  }

 private:
  // With no queue reported for this long, the senders are no longer a crowd.
  static constexpr Duration kMemory = std::chrono::milliseconds(20);
  static constexpr int kReports = 16;
  static constexpr double kHighestRate = 1e12;

  ReceiveRoom room_;
  const Duration* wall_clock_;
  int reports_ = 0;  // in the mean
  double mean_ = 0;
  wire::SessionId last_sender_{};
  Time stale_at_;
  Time others_stale_at_;  // for the reports of all but that sender
};

}  // namespace tagwire::transport
