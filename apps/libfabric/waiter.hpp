// The wait object of a queue or a counter.
#pragma once

#include <rdma/fi_eq.h>

#include <thread>

#include "apps/libfabric/fid.hpp"

namespace tagwire::fabric {

// It is one descriptor, which stands for its own wake-up signal and for those of its endpoints.
class Waiter {
 public:
  using Clock = std::chrono::steady_clock;

  static bool supports(fi_wait_obj kind) {
    return kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC || kind == FI_WAIT_FD || kind == FI_WAIT_YIELD;
  }
  explicit Waiter(fi_wait_obj kind);
  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;
  ~Waiter();

  [[nodiscard]] bool can_wait() const { return kind_ != FI_WAIT_NONE; }
  [[nodiscard]] bool has_descriptor() const { return set_ >= 0; }
  int control(int command, void* argument) const;
  void add(int descriptor) const;
  void remove(int descriptor) const;

  // From here on `wake` makes the descriptor readable.
  void arm();
  void wake() {
    if (armed_.load(std::memory_order_relaxed) && armed_.exchange(false)) ring();
  }
  // For any thread.
  void ring() const;

  // Spins for a while, and then sleeps whenever `may_sleep`. False after `timeout_ms`, unless that is
  // negative.
  template <class Done, class MaySleep>
  bool wait(int timeout_ms, Done done, MaySleep may_sleep) const {
    for (const auto start = Clock::now(); !done();) {
      const Clock::duration waited = Clock::now() - start;
      const auto left = std::chrono::milliseconds(timeout_ms) - waited;
      if (timeout_ms >= 0 && left <= Clock::duration::zero()) return false;
      if (waited < kSpin) continue;
      has_descriptor() && may_sleep()
          ? sleep(timeout_ms >= 0 ? std::min<Clock::duration>(left, kLongestSleep) : kLongestSleep)
          : std::this_thread::yield();
    }
    return true;
  }

 private:
  static constexpr std::chrono::microseconds kSpin{200};
  // One thread that arms the bell can take a ring from another that has yet to wake.
  static constexpr std::chrono::milliseconds kLongestSleep{100};

  void sleep(Clock::duration time) const;

  fi_wait_obj kind_;
  int set_ = -1;
  int bell_ = -1;
  std::atomic<bool> armed_{false};
};

}  // namespace tagwire::fabric
