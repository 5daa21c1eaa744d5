// The flush thread's loop, and how jobs are submitted to it.
#include "engine/runtime/flush_worker.hpp"

#include "engine/runtime/threads.hpp"

namespace tagwire::runtime {

FlushWorker::FlushWorker() {
  ranges_.reserve(kCapacity);
  thread_ = start_quiet_thread("tagwire-flush", [this] { run(); });
}

FlushWorker::~FlushWorker() {
  stopping_ = true;
  ++submitted_;
  submitted_.notify_one();
  thread_.join();
}

void FlushWorker::submit() {
  if (submitted_.load(std::memory_order_relaxed) == added_) return;
  submitted_ = added_;
  submitted_.notify_one();
}

void FlushWorker::run() {
  for (std::uint32_t next = 0;;) {
    submitted_.wait(next);
    const std::uint32_t end = submitted_;
    if (stopping_) return;
    const auto jobs =
        std::span(ring_).subspan(next % kCapacity, std::min(end - next, kCapacity - (next % kCapacity)));
    rma::flush_together(jobs, ranges_);
    // If its owner has let go of a file, it is unmapped here.
    for (rma::FlushJob& job : jobs) job.mapping.reset();
    next += static_cast<std::uint32_t>(jobs.size());
    done_.store(next, std::memory_order_release);
  }
}

}  // namespace tagwire::runtime
