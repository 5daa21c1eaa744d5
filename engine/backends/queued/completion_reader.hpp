// Delivers the completions of a queued endpoint to the program.
#pragma once

#include "engine/backends/queued/bounce/pending_ops.hpp"
#include "engine/backends/queued/queue_pair.hpp"

namespace tagwire::backends {

// It copies a completion's data back from the bounce buffer first. Once the daemon is lost, it makes up the
// completions that will never come.
class CompletionReader {
 public:
  CompletionReader(QueuePair& queues, PendingOps& pending) : queues_(queues), pending_(pending) {}

  [[nodiscard]] bool ready() const {
    return queues_.done.waiting() != 0 || (queues_.lost() && !pending_.empty());
  }
  std::size_t reap(std::span<tw_completion> out);
  // Copies back the data of all the completions in the ring, which stay there.
  void copy_back_all();

  // Whether a message in this `receive_many` may have yet to be copied back.
  [[nodiscard]] bool owes_message(std::uint32_t slot) const;

 private:
  void copy_back(const Entry& entry, const ipc::Done& done) const;
  std::size_t make_lost(std::span<tw_completion> out);

  QueuePair& queues_;
  PendingOps& pending_;
  std::size_t next_lost_ = 0;
  std::uint32_t copied_back_ = 0;  // how many of the oldest completions in the ring
};

}  // namespace tagwire::backends
