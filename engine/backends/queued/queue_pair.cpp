// Sleeps until the polling core signals, waits for room on the work ring, and notices a lost core.
#include "engine/backends/queued/queue_pair.hpp"

#include <fcntl.h>
#include <sys/socket.h>

namespace tagwire::backends {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLookPeriod = 10ms;
constexpr Duration kProbePeriod = 1s;

}  // namespace

void QueuePair::Bell::ask() {
  if (state_ == State::asked && wanted_.load(std::memory_order_relaxed) == 0) settle();
  if (owed_ > 0) drain();
  if (state_ != State::quiet) return;
  state_ = State::asked;
  wanted_ = 1;
}

// A ring that is still on its way wakes the next sleep early, and is read then.
void QueuePair::Bell::settle() {
  state_ = State::quiet;
  if (wanted_.exchange(0) != 0) return;
  ++owed_;
  drain();
}

// A ring that has not been counted is for the present wish, and must stay.
void QueuePair::Bell::drain() {
  std::array<char, 64> rings;
  const ssize_t count =
      recv(socket_.get(), rings.data(), std::min<std::size_t>(owed_, rings.size()), MSG_DONTWAIT);
  if (count >= 0 || errno != EAGAIN) owed_ = count > 0 ? owed_ - count : 0;
}

void QueuePair::Bell::mute(int quiet) {
  if (state_ != State::muted && dup3(quiet, socket_.get(), O_CLOEXEC) >= 0) state_ = State::muted;
}

QueuePair::QueuePair(ipc::Handles& handles, DaemonWatch* watch, bool accepts_barriers)
    : file_(std::move(handles.queues)),
      layout_(&file_.layout()),
      watch_(watch),
      needs_barrier_(!accepts_barriers || layout_->no_barrier.value != 0),
      doorbell_(std::move(handles.doorbell)),
      work_(layout_->work),
      done(layout_->done),
      completions(layout_->completions_wanted, std::move(handles.completions)),
      service(layout_->service_wanted, std::move(handles.service)) {}

bool QueuePair::has_stopped(Time now, bool expecting) {
  // If this process was stopped too, as in a paused machine, that time does not count.
  const Duration since = std::min<Duration>(now - (next_look_ - kLookPeriod), kProbePeriod);
  const bool was_drained = taken_ == posted_;
  const std::uint32_t taken = work_.taken();
  const bool moved = std::exchange(taken_, taken) != taken;
  if (moved && watch_->silent()) watch_->set_silent(false);
  unread_for_ = moved || was_drained ? Duration() : unread_for_ + since;
  posted_ = position();
  if (expecting && taken_ == posted_ && now >= next_probe_) {
    next_probe_ = now + kProbePeriod;
    post_nothing();
  }
  return taken_ != posted_ && unread_for_ >= watch_->patience();
}

void QueuePair::look(Time now, bool expecting) {
  if (lost()) return;
  pollfd entry{completions.descriptor(), POLLRDHUP, 0};
  const bool hung_up = poll(&entry, 1, 0) > 0;
  const bool stopped = !hung_up && watch_ != nullptr && has_stopped(now, expecting);
  next_look_ = now + kLookPeriod;
  if (!hung_up && !stopped) return;
  if (stopped) {
    watch_->set_silent(true);
    ++watch_->given_up;
    layout_->presence.value = ipc::Layout::given_up;
    if (work_.has_room()) post({.verb = ipc::Verb::abandon});
    // This makes the descriptor readable, as the daemon's death would.
    shutdown(completions.descriptor(), SHUT_RDWR);
  }
  // In this order, since a completion rests on the records before it.
  last_completion_ = done.position() + done.waiting();
  last_record_ = log_tail();
  connection_ = stopped ? Connection::given_up : Connection::hung_up;
  // In the doorbell's place, since there may be no other.
  doorbell_.reset();
  quiet_ = pmd_glue::make_bell();
  mute(service);
}

// True if `bell` is readable.
bool QueuePair::sleep(Duration pause, bool for_completions, int bell) {
  const auto events = static_cast<short>(for_completions ? POLLIN | POLLRDHUP : POLLRDHUP);
  std::array<pollfd, 3> descriptors{
      {{bell, POLLIN, 0}, {completions.descriptor(), events, 0}, {service.descriptor(), POLLIN, 0}}};
  const timespec timeout{pause / 1s, (pause % 1s).count()};
  ppoll(descriptors.data(), lost() ? 1 : descriptors.size(), &timeout, nullptr);
  if ((descriptors[1].revents & ~POLLIN) != 0) look(now(), /*expecting=*/false);
  return descriptors[0].revents != 0;
}

void QueuePair::add_payload(ConstBytes payload) {
  for (std::size_t at = 0; at < payload.size(); at += sizeof(ipc::Work))
    std::memcpy(static_cast<void*>(&work_.next()), &payload[at],
                std::min(sizeof(ipc::Work), payload.size() - at));
}

}  // namespace tagwire::backends
