#pragma once

#include <algorithm>
#include <thread>

#include "engine/base/types.hpp"

namespace tagwire::host {

// What a polling loop does when it finds nothing: it spins at first, then yields to whatever shares its
// core, and at last sleeps, for a growing share of the time that it has been idle.
class Backoff {
 public:
  void reset() { idle_since_ = kNever; }

  void pause(Time now, Time wake_by = kNever) {
    idle_since_ = std::min(idle_since_, now);
    const Duration idle = now - idle_since_;
    if (idle < kSpin) return;
    if (idle < kYield) return std::this_thread::yield();
    std::this_thread::sleep_for(std::min({idle / 32, kLongestSleep, wake_by - now}));
  }

 private:
  static constexpr Duration kSpin = std::chrono::microseconds(30);
  static constexpr Duration kYield = std::chrono::milliseconds(5);
  static constexpr Duration kLongestSleep = std::chrono::milliseconds(1);

  Time idle_since_ = kNever;
};

}  // namespace tagwire::host
