// Lets a loop that serves an endpoint, a disk and other threads go to sleep when all are idle.
#pragma once

#include <poll.h>

#include <algorithm>
#include <thread>

#include "apps/service/protocol.hpp"

namespace tagwire::service {

class Waiter {
 public:
  // The loop keeps polling for `spin` after its last work, since waking it takes tens of microseconds.
  Waiter(Endpoint& endpoint, Clock::duration spin) : endpoint_(endpoint), spin_(spin) {
    static_cast<void>(endpoint.prepare_wait());
  }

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

  // Returns when the endpoint has a completion, when a descriptor is readable, on a signal, or after a tick.
  void sleep(int first = -1, int second = -1) {
    if (!endpoint_.prepare_wait()) return;
    std::array<pollfd, 3> all{{{endpoint_.descriptor(), POLLIN, 0}, {first, POLLIN, 0}, {second, POLLIN, 0}}};
    poll(all.data(), all.size(), kTickMs);
  }

 private:
  // How late an idle loop may notice a time-out.
  static constexpr int kTickMs = 100;

  Endpoint& endpoint_;
  Clock::duration spin_;
  Clock::time_point idle_since_ = Clock::time_point::max();
};

}  // namespace tagwire::service
