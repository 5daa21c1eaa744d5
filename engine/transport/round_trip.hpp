// Estimates the round-trip time, smoothed as in RFC 9002.
#pragma once

#include <algorithm>

#include "engine/base/types.hpp"

namespace tagwire::transport {

// A sample is how long an acknowledgement takes, including the time spent in both hosts.
class RoundTrip {
 public:
  void sample(Duration elapsed) {
    latest_ = elapsed;
    least_ = std::min(least_, elapsed);
    if (!measured_) {
      measured_ = true;
      smoothed_ = latest_;
      variation_ = latest_ / 2;
    }
    variation_ += (std::chrono::abs(smoothed_ - latest_) - variation_) / 4;
    smoothed_ += (latest_ - smoothed_) / 8;
  }

  // Before the first sample: a peer that was this slow in its handshake is not to be pressed with probes.
  void expect(Duration elapsed) { smoothed_ = std::max(kGuess, std::min(elapsed, kSlowestGuess)); }

  [[nodiscard]] bool measured() const { return measured_; }
  [[nodiscard]] Duration latest() const { return latest_; }
  [[nodiscard]] Duration least() const { return std::min(least_, smoothed_); }
  [[nodiscard]] Duration smoothed() const { return smoothed_; }

  // An answer that takes longer than this is overdue.
  [[nodiscard]] Duration bound() const { return smoothed_ + (4 * variation_); }

 private:
  // A guess until the first sample: slow for a data centre, so that nothing is sent twice.
  static constexpr Duration kGuess = std::chrono::milliseconds(1);
  static constexpr Duration kSlowestGuess = std::chrono::milliseconds(500);

  Duration latest_ = kGuess;
  Duration least_ = Duration::max();
  Duration smoothed_ = kGuess;
  Duration variation_ = kGuess / 2;
  bool measured_ = false;
};

}  // namespace tagwire::transport
