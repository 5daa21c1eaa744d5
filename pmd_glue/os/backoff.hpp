// How an idle polling loop backs off: it spins, then yields its CPU, and at last sleeps.
#pragma once

#include <poll.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>

namespace tagwire::pmd_glue {

// On a link that cannot wake it, it sleeps for a share of the time that it has been idle, which bounds the
// delay that sleeping adds.
class Backoff {
 public:
  using Time = std::chrono::steady_clock::time_point;
  using Duration = std::chrono::nanoseconds;

  static constexpr Duration kSpin{0};
  static constexpr Duration kYield{1};

  explicit Backoff(bool link_wakes) : link_wakes_(link_wakes) {}

  void reset() { idle_since_ = Time::max(); }

  // An argument for `idle_for`.
  Duration next(Time now, Time wake_by = Time::max()) {
    using namespace std::chrono_literals;
    idle_since_ = std::min(idle_since_, now);
    const Duration idle = now - idle_since_;
    if (idle < 30us || wake_by <= now) return kSpin;
    if (idle < (link_wakes_ ? 500us : 5ms)) return kYield;
    return std::min(link_wakes_ ? std::min<Duration>(idle, 100ms) : std::min<Duration>(idle / 32, 4ms),
                    wake_by - now);
  }

 private:
  bool link_wakes_;
  Time idle_since_ = Time::max();
};

// Spins, yields, or sleeps until a descriptor is readable. True if the first one is.
inline bool idle_for(Backoff::Duration pause, int first = -1, int second = -1) {
  if (pause == Backoff::kYield) std::this_thread::yield();
  if (pause <= Backoff::kYield) return false;
  std::array<pollfd, 2> descriptors{{{first, POLLIN, 0}, {second, POLLIN, 0}}};
  const timespec timeout{pause / std::chrono::seconds(1), (pause % std::chrono::seconds(1)).count()};
  return ppoll(descriptors.data(), descriptors.size(), &timeout, nullptr) > 0 && descriptors[0].revents != 0;
}

}  // namespace tagwire::pmd_glue
