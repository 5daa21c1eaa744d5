// Detects that the program has stopped polling, takes the node over, and hands it back at the next call.
#include "engine/backends/inline/progress_thread.hpp"

#include <sys/eventfd.h>

#include "engine/runtime/links.hpp"
#include "engine/runtime/threads.hpp"
#include "pmd_glue/os/backoff.hpp"
#include "pmd_glue/os/barrier.hpp"

namespace tagwire::backends {
namespace {

// How often it looks for the caller. Each look takes a core for some microseconds, so it looks less
// often at a caller that keeps polling.
constexpr Duration kFirstLook = std::chrono::milliseconds(1);
constexpr Duration kRarestLook = std::chrono::milliseconds(16);

}  // namespace

ProgressThread::ProgressThread(Turn turn, int descriptor)
    : turn_(std::move(turn)),
      descriptor_(descriptor),
      has_membarrier_(pmd_glue::accept_barriers(pmd_glue::BarrierFrom::this_process)),
      bell_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  if (!bell_) throw runtime::no_descriptor();
  thread_ = runtime::start_quiet_thread("tagwire", [this] { run(); });
}

ProgressThread::~ProgressThread() {
  stopping_ = true;
  eventfd_write(bell_.get(), 1);
  thread_.join();
}

void ProgressThread::call() {
  if (!called_.exchange(true)) eventfd_write(bell_.get(), 1);
}

void ProgressThread::run() {
  while (await_absence()) {
    if (take_over()) make_progress();
  }
}

// False when it is time to stop.
bool ProgressThread::await_absence() {
  for (Duration look = kFirstLook;; look = std::min(2 * look, kRarestLook)) {
    turned_.store(false, std::memory_order_relaxed);
    eventfd_t rings = 0;
    if (!called_ && !stopping_ && pmd_glue::idle_for(look, bell_.get())) eventfd_read(bell_.get(), &rings);
    if (stopping_) return false;
    if (called_.exchange(false)) return true;
    // A look that the bell has cut short, as `dismiss` does, says nothing about the caller.
    if (rings == 0 && !turned_.load(std::memory_order_relaxed) && !in_call_.load(std::memory_order_relaxed))
      return true;
  }
}

bool ProgressThread::take_over() {
  const std::scoped_lock lock(node_mutex_);
  active_ = true;
  const bool ordered = !has_membarrier_ || pmd_glue::impose_barrier(pmd_glue::BarrierFrom::this_process);
  if (!ordered || in_call_) active_ = false;
  return active_;
}

void ProgressThread::make_progress() {
  // A mutex is not fair, so a caller that waits for it says so.
  while (!dismissing_ && !stopping_) {
    std::unique_lock lock(node_mutex_);
    if (!active_) return;
    const Duration pause = turn_();
    lock.unlock();
    eventfd_t rings = 0;
    if (pmd_glue::idle_for(pause, bell_.get(), descriptor_)) eventfd_read(bell_.get(), &rings);
  }
}

void ProgressThread::dismiss() {
  dismissing_ = true;
  const std::scoped_lock lock(node_mutex_);
  active_ = false;
  dismissing_ = false;
  // It may be asleep for long, and would not see that this call has left it work.
  eventfd_write(bell_.get(), 1);
}

}  // namespace tagwire::backends
