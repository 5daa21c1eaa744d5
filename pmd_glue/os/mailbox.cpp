// Hands a job to the polling thread, and waits for its result, its exception or a time-out.
#include "pmd_glue/os/mailbox.hpp"

namespace tagwire::pmd_glue {

bool Mailbox::call(const Job& job, std::chrono::nanoseconds patience) {
  const auto now = std::chrono::steady_clock::now();
  const auto deadline = now + std::min(patience, decltype(now)::max() - now);
  std::unique_lock lock(mutex_);
  if (!changed_.wait_until(lock, deadline, [this] { return !occupied_; })) return false;
  occupied_ = true;
  done_ = false;
  waiting_ = &job;
  ring(bell_);
  const auto done = [this] { return done_; };
  if (!changed_.wait_until(lock, deadline, done) && waiting_.exchange(nullptr) == nullptr)
    changed_.wait(lock, done);
  occupied_ = false;
  changed_.notify_all();
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  return done_;
}

void Mailbox::run() {
  const Job* const job = waiting_.exchange(nullptr);
  if (job == nullptr) return;
  std::exception_ptr error;
  try {
    (*job)();
  } catch (...) {
    error = std::current_exception();
  }
  const std::scoped_lock lock(mutex_);
  error_ = std::move(error);
  done_ = true;
  changed_.notify_all();
}

}  // namespace tagwire::pmd_glue
