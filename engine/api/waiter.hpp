// Calls and waits on a node that several threads may use, or whose waits can be interrupted.
#pragma once

#include <csignal>
#include <mutex>

#include "engine/backends/backend.hpp"
#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::api {

// What calls take turns at. In inline mode, a node and all its endpoints have the same one.
struct CallLock {
  void lock() {
    if (mutex.try_lock()) return;
    ++wanted_by;
    mutex.lock();
    --wanted_by;
  }
  void unlock() { mutex.unlock(); }

  std::mutex mutex;
  std::atomic<unsigned> wanted_by{0};
  std::size_t sleepers = 0;
};

// It sleeps on the endpoint's descriptor, without the lock. So it works the same way in every mode.
class Waiter {
 public:
  // Throws `Error`.
  Waiter(backends::EndpointBackend& backend, std::shared_ptr<CallLock> lock, bool interruptible);

  // Holds the lock for the length of a call.
  class [[nodiscard]] Call {
   public:
    explicit Call(Waiter& waiter) : waiter_(waiter) { waiter.lock_->lock(); }
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call() { waiter_.leave(); }

   private:
    Waiter& waiter_;
  };

  // Inside a `Call`. It calls `poll` until that returns true or the time is up. False if it was interrupted.
  bool wait(Duration timeout, const std::function<bool()>& poll);
  // For any thread, and for a signal handler. False unless it is interruptible.
  bool interrupt();

 private:
  void leave();
  bool sleep(Duration pause, const sigset_t* mask);

  backends::EndpointBackend& backend_;
  std::shared_ptr<CallLock> lock_;
  int descriptor_;
  pmd_glue::UniqueFd bell_;
  bool interruptible_;
  std::atomic<bool> interrupted_{false};
};

}  // namespace tagwire::api
