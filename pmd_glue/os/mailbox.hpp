// Lets other threads run a short job on the polling thread.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>

#include "pmd_glue/os/wake_set.hpp"

namespace tagwire::pmd_glue {

// While no job waits, it costs the polling thread one load in each turn.
class Mailbox {
 public:
  using Job = std::function<void()>;

  // Waits for the job, and throws what it does. False if it has not been taken within `patience`, and then it
  // never is.
  bool call(const Job& job, std::chrono::nanoseconds patience = std::chrono::nanoseconds::max());

  // Rung for each job.
  [[nodiscard]] int bell() const { return bell_.get(); }
  [[nodiscard]] bool has_job() const { return waiting_.load(std::memory_order_relaxed) != nullptr; }
  void serve() {
    if (has_job()) run();
  }

 private:
  void run();

  std::atomic<const Job*> waiting_{nullptr};
  UniqueFd bell_ = make_bell();
  std::mutex mutex_;
  std::condition_variable changed_;
  bool occupied_ = false;
  bool done_ = false;
  std::exception_ptr error_;
};

}  // namespace tagwire::pmd_glue
