#include "engine/client/reaper.hpp"

namespace tagwire::client {

void Reaper::bring_home(const Entry& entry, const queues::Done& done) const {
  if (entry.released) return;
  if (done.kind == Kind::receive && (done.status == Status::ok || done.status == Status::truncated)) {
    ledger_.empty_copy(entry, done.offset, std::min(done.length, entry.copy.size() - done.offset));
  } else if ((done.kind == Kind::read || done.kind == Kind::atomic) && done.status == Status::ok) {
    ledger_.empty_copy(entry, 0, entry.copy.size());
  }
}

std::size_t Reaper::reap(std::span<Completion> out) {
  const std::size_t count = std::min<std::size_t>(out.size(), conduit_.done.waiting());
  if (count == 0) return conduit_.lost() ? make_lost(out) : 0;
  for (Completion& completion : out.first(count)) {
    conduit_.done.prefetch();
    const queues::Done& done = conduit_.done.next();
    Entry& entry = *ledger_.entries().at(done.slot);
    if (at_home_ > 0) {
      --at_home_;
    } else if (!entry.copy.empty()) {
      bring_home(entry, done);
    }
    completion = done.completion(entry.context);
    if (done.kind == entry.kind) ledger_.close(entry);
  }
  conduit_.done.release();
  if (conduit_.backlogged()) conduit_.wake_core();
  return count;
}

void Reaper::bring_all_home() {
  for (const std::uint32_t waiting = conduit_.done.waiting(); at_home_ < waiting; ++at_home_) {
    const queues::Done& done = conduit_.done.peek(at_home_);
    if (const Entry& entry = *ledger_.entries().at(done.slot); !entry.copy.empty()) bring_home(entry, done);
  }
}

std::size_t Reaper::make_lost(std::span<Completion> out) {
  std::size_t count = 0;
  for (; count < out.size() && next_lost_ < ledger_.entries().extent(); ++next_lost_) {
    Entry* const entry = ledger_.entries().at(next_lost_);
    if (entry == nullptr) continue;
    out[count++] = {.context = entry->context,
                    .kind = entry->kind,
                    .status = Status::daemon_lost,
                    .effect = Effect::possible,
                    .peer = entry->peer,
                    .tag = entry->tag};
    ledger_.close(*entry);
  }
  return count;
}

bool Reaper::owes_message(std::uint32_t slot) const {
  if (conduit_.backlogged()) return true;
  for (std::uint32_t ahead = conduit_.done.waiting(); ahead-- > at_home_;) {
    const queues::Done& done = conduit_.done.peek(ahead);
    if (done.slot == slot && done.kind == Kind::receive && done.status != Status::cancelled) return true;
  }
  return false;
}

}  // namespace tagwire::client
