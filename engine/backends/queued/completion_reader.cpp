// Drains the done ring, copies data out of bounce buffers, and fails what a lost daemon left unfinished.
#include "engine/backends/queued/completion_reader.hpp"

namespace tagwire::backends {

void CompletionReader::copy_back(const Entry& entry, const ipc::Done& done) const {
  if (entry.released) return;
  if (done.kind == Kind::receive && (done.status == Status::ok || done.status == Status::truncated)) {
    pending_.empty_copy(entry, done.offset, std::min(done.length, entry.copy.size() - done.offset));
  } else if ((done.kind == Kind::read || done.kind == Kind::atomic) && done.status == Status::ok) {
    pending_.empty_copy(entry, 0, entry.copy.size());
  }
}

std::size_t CompletionReader::reap(std::span<tw_completion> out) {
  const std::size_t count = std::min<std::size_t>(out.size(), queues_.done.waiting());
  if (count == 0) return queues_.lost() ? make_lost(out) : 0;
  for (tw_completion& completion : out.first(count)) {
    queues_.done.prefetch();
    const ipc::Done& done = queues_.done.next();
    Entry& entry = *pending_.entries().at(done.slot);
    if (copied_back_ > 0) {
      --copied_back_;
    } else if (!entry.copy.empty()) {
      copy_back(entry, done);
    }
    completion = done.completion(entry.context);
    if (done.kind == entry.kind) pending_.close(entry);
  }
  queues_.done.release();
  if (queues_.backlogged()) queues_.wake_core();
  return count;
}

void CompletionReader::copy_back_all() {
  for (const std::uint32_t waiting = queues_.done.waiting(); copied_back_ < waiting; ++copied_back_) {
    const ipc::Done& done = queues_.done.peek(copied_back_);
    if (const Entry& entry = *pending_.entries().at(done.slot); !entry.copy.empty()) copy_back(entry, done);
  }
}

std::size_t CompletionReader::make_lost(std::span<tw_completion> out) {
  std::size_t count = 0;
  for (; count < out.size() && next_lost_ < pending_.entries().extent(); ++next_lost_) {
    Entry* const entry = pending_.entries().at(next_lost_);
    if (entry == nullptr) continue;
    out[count++] = base::to_c({.context = entry->context,
                               .kind = entry->kind,
                               .status = Status::daemon_lost,
                               .effect = Effect::possible,
                               .peer = entry->peer,
                               .tag = entry->tag});
    pending_.close(*entry);
  }
  return count;
}

bool CompletionReader::owes_message(std::uint32_t slot) const {
  if (queues_.backlogged()) return true;
  for (std::uint32_t ahead = queues_.done.waiting(); ahead-- > copied_back_;) {
    const ipc::Done& done = queues_.done.peek(ahead);
    if (done.slot == slot && done.kind == Kind::receive && done.status != Status::cancelled) return true;
  }
  return false;
}

}  // namespace tagwire::backends
