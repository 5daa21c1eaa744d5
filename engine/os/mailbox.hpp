// Lets other threads run a short job on the polling thread.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>

#include "engine/base/types.hpp"
#include "pmd_glue/os/wake_set.hpp"

namespace tagwire::os {

// While no job waits, it costs the polling thread one load in each turn.
class Mailbox {
 public:
  using Job = std::function<void()>;

  // Waits for the job, and throws what it does. False if it has not been taken within `patience`, and then it
  // never is.
  bool call(const Job& job, Duration patience = Duration::max());

  // Rung for each job.
  [[nodiscard]] int bell() const { return bell_.get(); }
  void serve() {
    if (waiting_.load(std::memory_order_relaxed) != nullptr) run();
  }

 private:
  void run();

  std::atomic<const Job*> waiting_{nullptr};
  pmd_glue::UniqueFd bell_ = pmd_glue::make_bell();
  std::mutex mutex_;
  std::condition_variable changed_;
  bool occupied_ = false;
  bool done_ = false;
  std::exception_ptr error_;
};

}  // namespace tagwire::os
