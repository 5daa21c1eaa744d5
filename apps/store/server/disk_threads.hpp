// A thread pool for work that may wait for the disk, so that the polling thread never does.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "apps/store/protocol.hpp"
#include "pmd_glue/os/wake_set.hpp"

namespace tagwire::store {

class DiskThreads {
 public:
  DiskThreads() {
    for (std::jthread& thread : threads_)
      thread = std::jthread([this](const std::stop_token& stop) { work(stop); });
  }

  [[nodiscard]] bool idle() const { return outstanding_ == 0; }

  // `job` runs on one of them and may throw a `Fault`. `then` gets that, on the thread that calls
  // `finish_jobs`.
  void run(std::function<void()> job, std::function<void(Fault)> then) {
    ++outstanding_;
    const std::scoped_lock lock(mutex_);
    queued_.push_back({std::move(job), std::move(then)});
    wake_.notify_one();
  }

  // Readable while there are jobs to finish.
  [[nodiscard]] int descriptor() const { return bell_.get(); }

  // Returns whether there were any.
  bool finish_jobs() {
    if (idle()) return false;
    std::unique_lock lock(mutex_);
    const std::vector<Job> done = std::exchange(done_, {});
    if (!done.empty()) pmd_glue::clear(bell_);
    lock.unlock();
    outstanding_ -= done.size();
    for (const Job& job : done) job.then(job.fault);
    return !done.empty();
  }

 private:
  struct Job {
    std::function<void()> run;
    std::function<void(Fault)> then;
    Fault fault{};
  };

  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (wake_.wait(lock, stop, [this] { return !queued_.empty(); })) {
      Job job = std::move(queued_.front());
      queued_.pop_front();
      lock.unlock();
      try {
        job.run();
      } catch (const Fault& fault) {
        job.fault = fault;
      }
      lock.lock();
      done_.push_back(std::move(job));
      pmd_glue::ring(bell_);
    }
  }

  std::size_t outstanding_ = 0;
  pmd_glue::UniqueFd bell_ = pmd_glue::make_bell();
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<Job> queued_;
  std::vector<Job> done_;
  // Most wait for a flush, so there are more than cores. Last, so that they end first.
  std::array<std::jthread, 16> threads_;
};

}  // namespace tagwire::store
