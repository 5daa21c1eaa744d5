// Implements the calls that read a counter, change it, or wait for it to reach a threshold.
#include "apps/libfabric/counter.hpp"

namespace tagwire::fabric {

template <std::uint64_t Counter::* Value>
std::uint64_t Counter::read() {
  const auto held = observer.domain->lock();
  observer.progress();
  std::exchange(seen_, successes_ + errors_) == successes_ + errors_ ? observer.note_idle()
                                                                     : observer.note_busy();
  if (Value == &Counter::errors_) seen_errors_ = errors_;
  return this->*Value;
}

template <std::uint64_t Counter::* Value, bool Adding>
int Counter::change(std::uint64_t value) {
  const auto held = observer.domain->lock();
  this->*Value = value + (Adding ? this->*Value : 0);
  seen_errors_ = std::min(seen_errors_, errors_);
  observer.waiter.wake();
  return 0;
}

Counter::Counter(Domain& domain, fi_wait_obj kind, void* context)
    : fid_cntr{make_fid<Counter>(FI_CLASS_CNTR, context), nullptr}, observer(domain, kind) {
  static fi_ops_cntr table{sizeof table,
                           Method<&Counter::read<&Counter::successes_>>::call,
                           Method<&Counter::read<&Counter::errors_>>::call,
                           Method<&Counter::change<&Counter::successes_, true>>::call,
                           Method<&Counter::change<&Counter::successes_, false>>::call,
                           Method<&Counter::wait>::call,
                           Method<&Counter::change<&Counter::errors_, true>>::call,
                           Method<&Counter::change<&Counter::errors_, false>>::call};
  ops = &table;
}

bool Counter::try_wait() {
  const auto held = observer.domain->lock();
  observer.progress();
  return std::exchange(seen_, successes_ + errors_) == successes_ + errors_ && observer.prepare_sleep();
}

// An error that the program has not seen ends it, even one from before the call. Programs wait on
// counters that have no wait object too, and those yield.
int Counter::wait(std::uint64_t threshold, int timeout_ms) {
  int result = -FI_ETIMEDOUT;
  const std::uint64_t known = [this] {
    const auto held = observer.domain->lock();
    return seen_errors_;
  }();
  const auto done = [&] {
    if (read<&Counter::successes_>() >= threshold) result = 0;
    const auto held = observer.domain->lock();
    if (result != 0 && errors_ != known) {
      seen_errors_ = errors_;
      result = -FI_EAVAIL;
    }
    return result != -FI_ETIMEDOUT;
  };
  observer.waiter.wait(timeout_ms, done, [this] { return try_wait(); });
  return result;
}

}  // namespace tagwire::fabric
