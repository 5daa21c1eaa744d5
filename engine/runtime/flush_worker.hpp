// A thread that flushes to disk, so that no polling core waits for one.
#pragma once

#include <atomic>
#include <thread>

#include "rma/persistent_mapping.hpp"

namespace tagwire::runtime {

// Whatever is queued while it waits for one flush shares the next.
//
// Jobs lie in one ring, and three counters say whose they are. So the polling side takes no lock, and
// makes a system call only to wake the worker.
class FlushWorker {
 public:
  static constexpr std::uint32_t kCapacity = 4096;

  FlushWorker();
  FlushWorker(const FlushWorker&) = delete;
  FlushWorker& operator=(const FlushWorker&) = delete;
  ~FlushWorker();

  [[nodiscard]] bool idle() const { return added_ == collected_; }
  [[nodiscard]] std::size_t room() const { return kCapacity - (added_ - collected_); }
  void add(rma::FlushJob job) { ring_[added_++ % kCapacity] = std::move(job); }
  // Hands over what has been added.
  void submit();

  // Calls `use` for each job that is done. True if there was one.
  template <class Use>
  bool collect(Use use) {
    const std::uint32_t end = done_.load(std::memory_order_acquire);
    const bool any = collected_ != end;
    for (; collected_ != end; ++collected_) use(ring_[collected_ % kCapacity]);
    return any;
  }

 private:
  void run();

  std::vector<rma::FlushJob> ring_{kCapacity};
  std::vector<rma::Range> ranges_;
  std::uint32_t added_ = 0;
  std::uint32_t collected_ = 0;
  std::atomic<std::uint32_t> submitted_{0};
  std::atomic<std::uint32_t> done_{0};
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

}  // namespace tagwire::runtime
