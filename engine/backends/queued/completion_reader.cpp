// Drains the done ring, and fails what a lost daemon left unfinished.
#include "engine/backends/queued/completion_reader.hpp"

namespace tagwire::backends {

std::size_t CompletionReader::reap(std::span<tw_completion> out) {
  const std::size_t count = std::min<std::size_t>(out.size(), queues_.completions_waiting());
  // After that count, so that the log has all that those completions rest on.
  bounces_.serve_log();
  if (count == 0) return queues_.lost() ? make_lost(out) : 0;
  for (tw_completion& completion : out.first(count)) {
    queues_.done.prefetch();
    const ipc::Done& done = queues_.done.next();
    Entry& entry = *pending_.entries().at(done.slot);
    completion = done.completion(entry.context);
    names_.translate(completion.peer.address, [this](tw_address) {
      return queues_.layout().done_hosts[(queues_.done.position() - 1) % ipc::DoneRing::kCells];
    });
    if ((done.flags & TW_LAST) != 0) close(entry);
  }
  queues_.done.release();
  if (queues_.backlogged()) queues_.wake_core();
  return count;
}

void CompletionReader::close(Entry& entry) {
  // A daemon that was given up may yet read a bounce buffer, so it must stay as it is.
  if (!entry.copy.empty() && !queues_.given_up()) copies_->give_back(entry.copy);
  pending_.close(entry);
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
    close(*entry);
  }
  return count;
}

}  // namespace tagwire::backends
