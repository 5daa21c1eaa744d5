// The thread that runs an inline node while the program is not polling, and the lock between the two.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>

#include "engine/base/types.hpp"
#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::backends {

// The caller raises a flag for the length of each call, and then looks whether the progress thread has raised
// its own. Each needs a barrier between its store and its load. The progress thread pays for both, with
// `membarrier`, so a call costs two plain stores and a load, and a lock only on coming back.
class ProgressThread {
 public:
  // Turns the node once, and returns how long to wait before the next.
  using Turn = std::function<Duration()>;

  // The wait ends early when `descriptor` is readable, unless that is -1.
  ProgressThread(Turn turn, int descriptor);
  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;
  ~ProgressThread();

  // While one exists, the progress thread does not touch the node. Guards don't nest. The thread may be null.
  class [[nodiscard]] CallGuard {
   public:
    explicit CallGuard(ProgressThread* progress_thread) : progress_thread_(progress_thread) {
      if (progress_thread == nullptr) return;
      progress_thread->in_call_.store(true, std::memory_order_relaxed);
      if (progress_thread->has_membarrier_) {
        std::atomic_signal_fence(std::memory_order_seq_cst);
      } else {
        progress_thread->in_call_.store(true);
      }
      if (progress_thread->active_.load()) progress_thread->dismiss();
    }
    CallGuard(const CallGuard&) = delete;
    CallGuard& operator=(const CallGuard&) = delete;
    ~CallGuard() {
      if (progress_thread_ != nullptr) progress_thread_->in_call_.store(false, std::memory_order_release);
    }

   private:
    ProgressThread* progress_thread_;
  };

  // The caller has turned the node itself. One that only posts is stood in for all the same.
  void note_turn() { turned_.store(true, std::memory_order_relaxed); }

  // The caller is about to sleep, so the thread starts at once.
  void call();

 private:
  void run();
  bool await_absence();
  bool take_over();
  void make_progress();
  void dismiss();

  Turn turn_;
  int descriptor_;
  bool has_membarrier_;
  std::atomic<bool> in_call_{false};
  std::atomic<bool> turned_{false};
  std::atomic<bool> active_{false};
  std::atomic<bool> dismissing_{false};
  std::atomic<bool> called_{false};
  std::atomic<bool> stopping_{false};
  std::mutex node_mutex_;  // held for each of the thread's turns
  pmd_glue::UniqueFd bell_;
  std::thread thread_;
};

}  // namespace tagwire::backends
