// Spins and then sleeps with the lock released, until a completion, a signal or an interruption.
#include "engine/api/waiter.hpp"

#include "engine/runtime/links.hpp"
#include "pmd_glue/os/backoff.hpp"
#include "pmd_glue/os/wake_set.hpp"

namespace tagwire::api {
namespace {

// A daemon that has stopped answering is only noticed by a poll.
constexpr Duration kLongestSleep = std::chrono::milliseconds(100);

// A handler that ran while the wait spins would go unnoticed. So signals are held back until it sleeps, or
// for this long.
constexpr Duration kSignalPeriod = std::chrono::milliseconds(1);

class HeldSignals {
 public:
  HeldSignals() {
    sigset_t held;
    sigfillset(&held);
    for (const int fault : {SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP}) sigdelset(&held, fault);
    pthread_sigmask(SIG_BLOCK, &held, &before);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }

  // True if a handler has run.
  [[nodiscard]] bool let_in() const {
    const timespec none{};
    return ppoll(nullptr, 0, &none, &before) < 0 && errno == EINTR;
  }

  sigset_t before{};
};

}  // namespace

Waiter::Waiter(backends::EndpointBackend& backend, std::shared_ptr<CallLock> lock, bool interruptible)
    : backend_(backend),
      lock_(std::move(lock)),
      descriptor_(backend.descriptor()),
      bell_(pmd_glue::make_bell()),
      interruptible_(interruptible) {
  if (!bell_) throw runtime::no_descriptor();
}

// A call undoes what a thread that sleeps has prepared, and may leave it completions.
void Waiter::leave() {
  if (lock_->sleepers > 0 && !backend_.prepare_wait()) pmd_glue::ring(bell_);
  lock_->unlock();
}

bool Waiter::interrupt() {
  if (!interruptible_) return false;
  const int error = errno;
  interrupted_ = true;
  pmd_glue::ring(bell_);
  errno = error;
  return true;
}

bool Waiter::wait(Duration timeout, const std::function<bool()>& poll) {
  const Time deadline = after(Time::clock::now(), std::max(timeout, Duration::zero()));
  std::optional<HeldSignals> held;
  Time signals_due;
  for (pmd_glue::Backoff backoff(/*link_wakes=*/true);;) {
    if (interrupted_ && interrupted_.exchange(false)) return false;
    if (poll()) return true;
    const Time now = Time::clock::now();
    if (now >= deadline) return true;
    if (interruptible_ && !held) {
      held.emplace();
      signals_due = now + kSignalPeriod;
    }
    // While a transfer is under way, sleeping would only pass the engine to another thread.
    if (backend_.moved_packets && lock_->wanted_by == 0) backoff.reset();
    bool signalled = false;
    if (held && now >= signals_due) {
      signals_due = now + kSignalPeriod;
      lock_->unlock();
      signalled = held->let_in();
      lock_->lock();
    } else if (const Duration pause = backoff.next(now, deadline); pause <= pmd_glue::Backoff::kYield) {
      lock_->unlock();
      pmd_glue::idle_for(pause);
      lock_->lock();
    } else if (backend_.prepare_wait()) {
      signalled = !sleep(std::min(kLongestSleep, deadline - now), held ? &held->before : nullptr);
    }
    if (signalled) {
      // The handler may have called `interrupt` too.
      interrupted_ = false;
      return false;
    }
  }
}

// False if a signal has ended the wait.
bool Waiter::sleep(Duration pause, const sigset_t* mask) {
  std::array<pollfd, 2> watched{{{bell_.get(), POLLIN, 0}, {descriptor_, POLLIN, 0}}};
  const timespec timeout{0, pause.count()};
  ++lock_->sleepers;
  lock_->unlock();
  const bool signalled = ppoll(watched.data(), watched.size(), &timeout, mask) < 0 && errno == EINTR;
  if (watched[0].revents != 0) pmd_glue::clear(bell_);
  lock_->lock();
  --lock_->sleepers;
  return !signalled || !interruptible_;
}

}  // namespace tagwire::api
