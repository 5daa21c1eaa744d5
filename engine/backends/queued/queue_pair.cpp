// Sleeps until the polling core signals, waits for room on the work ring, and notices a lost core.
#include "engine/backends/queued/queue_pair.hpp"

#include <fcntl.h>
#include <sys/socket.h>

namespace tagwire::backends {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLookPeriod = 10ms;
// Between clearing the word and ringing, the core may lose its CPU.
constexpr Duration kRingTime = 10ms;

}  // namespace

void QueuePair::Bell::ask() {
  if (asked_ && wanted_.load(std::memory_order_relaxed) == 0) settle();
  if (owed_ > 0) drain();
  if (!std::exchange(asked_, true)) wanted_ = 1;
}

void QueuePair::Bell::settle() {
  asked_ = false;
  if (wanted_.exchange(0) != 0 || muted_) return;
  ++owed_;
  drain();
  if (owed_ > 0 && os::idle_for(kRingTime, socket_.get())) drain();
}

void QueuePair::Bell::drain() {
  std::array<char, 64> rings;
  const ssize_t count = recv(socket_.get(), rings.data(), rings.size(), MSG_DONTWAIT);
  if (count >= 0 || errno != EAGAIN) owed_ = count > 0 ? std::max<ssize_t>(owed_ - count, 0) : 0;
}

void QueuePair::Bell::mute(int quiet) {
  if (!muted_) muted_ = dup3(quiet, socket_.get(), O_CLOEXEC) >= 0;
}

QueuePair::QueuePair(ipc::Handles handles)
    : layout_(std::move(handles.layout)),
      doorbell_(std::move(handles.doorbell)),
      work_(layout_->work),
      done(layout_->done),
      bounces(layout_->bounces),
      completions(layout_->completions_wanted, std::move(handles.completions)),
      service(layout_->service_wanted, std::move(handles.service)) {}

void QueuePair::look(Time now) {
  next_look_ = now + kLookPeriod;
  pollfd entry{completions.descriptor(), POLLRDHUP, 0};
  if (lost_ || poll(&entry, 1, 0) <= 0) return;
  lost_ = true;
  // In the doorbell's place, since there may be no other.
  doorbell_.reset();
  quiet_ = pmd_glue::make_bell();
  mute(service);
}

void QueuePair::sleep(Duration pause, bool for_completions) {
  const auto events = static_cast<short>(for_completions ? POLLIN | POLLRDHUP : POLLRDHUP);
  std::array<pollfd, 2> descriptors{
      {{service.descriptor(), POLLIN, 0}, {completions.descriptor(), events, 0}}};
  const timespec timeout{pause / 1s, (pause % 1s).count()};
  ppoll(descriptors.data(), descriptors.size(), &timeout, nullptr);
  if ((descriptors[1].revents & ~POLLIN) != 0) look(now());
}

bool QueuePair::wait_for_room(std::size_t payload, Duration patience) {
  const auto room = [&] { return work_.has_room(1 + ipc::cells_for(payload)); };
  // Nothing rings for room.
  wait_until(room, [] { return Duration(100us); }, after(now(), patience), /*for_completions=*/false);
  return room();
}

void QueuePair::add_payload(ConstBytes payload) {
  for (std::size_t at = 0; at < payload.size(); at += sizeof(ipc::Work))
    std::memcpy(static_cast<void*>(&work_.next()), &payload[at],
                std::min(sizeof(ipc::Work), payload.size() - at));
}

}  // namespace tagwire::backends
