// The lock of a domain, which also lets an exiting process take the domain from a thread that is using it.
#pragma once

#include <atomic>
#include <mutex>

namespace tagwire::fabric {

// Under FI_THREAD_DOMAIN the program keeps its own threads apart, so a call only raises a flag. But any
// thread may call `exit`, and libfabric then cleans up on that thread. `seize` makes later calls take the
// mutex, and pays for the memory barrier that their flag needs.
class DomainLock {
 public:
  explicit DomainLock(bool thread_safe) : needs_mutex_(thread_safe) {}

  void lock() {
    if (!needs_mutex_.load(std::memory_order_relaxed)) {
      in_call_.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      if (!needs_mutex_.load(std::memory_order_relaxed)) return;
      in_call_.store(false, std::memory_order_release);
    }
    mutex_.lock();
    by_mutex_ = true;
  }
  void unlock() {
    if (!by_mutex_) return in_call_.store(false, std::memory_order_release);
    by_mutex_ = false;
    mutex_.unlock();
  }

  // Locks it against all threads, whatever the threading model. It gives up after a second, since the call
  // that is under way may be this very thread's, if that exits from a signal handler.
  std::unique_lock<std::timed_mutex> seize();

 private:
  std::atomic<bool> needs_mutex_;
  std::atomic<bool> in_call_{false};
  bool by_mutex_ = false;  // how the present holder has locked it
  std::timed_mutex mutex_;
};

}  // namespace tagwire::fabric
