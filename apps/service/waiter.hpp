// Lets a loop that serves endpoints, a disk and other threads go to sleep when all are idle.
#pragma once

#include <poll.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "apps/service/protocol.hpp"

namespace tagwire::service {

class Waiter {
 public:
  // The loop keeps polling for `spin` after its last work, since waking it takes tens of microseconds.
  Waiter(std::span<Endpoint> endpoints, Clock::duration spin)
      : endpoints_(endpoints), spin_(spin), watched_(2) {
    for (Endpoint& each : endpoints) {
      static_cast<void>(each.prepare_wait());
      watched_.push_back({each.descriptor(), POLLIN, 0});
    }
  }
  Waiter(Endpoint& endpoint, Clock::duration spin) : Waiter({&endpoint, 1}, spin) {}

  // Call it after each turn of the loop. An idle turn yields the CPU.
  [[nodiscard]] bool should_sleep(bool worked) {
    if (worked) {
      idle_since_ = Clock::time_point::max();
      return false;
    }
    const auto now = Clock::now();
    idle_since_ = std::min(idle_since_, now);
    if (now - idle_since_ >= spin_) return true;
    std::this_thread::yield();
    return false;
  }

  // Returns when an endpoint has a completion, when a descriptor is readable, on a signal, or after a tick.
  void sleep(int first = -1, int second = -1) {
    if (!std::ranges::all_of(endpoints_, &Endpoint::prepare_wait)) return;
    watched_[0] = {first, POLLIN, 0};
    watched_[1] = {second, POLLIN, 0};
    poll(watched_.data(), watched_.size(), kTickMs);
  }

 private:
  // How late an idle loop may notice a time-out.
  static constexpr int kTickMs = 100;

  std::span<Endpoint> endpoints_;
  Clock::duration spin_;
  std::vector<pollfd> watched_;
  Clock::time_point idle_since_ = Clock::time_point::max();
};

}  // namespace tagwire::service
