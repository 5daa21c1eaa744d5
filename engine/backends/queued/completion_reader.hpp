// Delivers the completions of a queued endpoint to the program.
#pragma once

#include "engine/backends/peer_names.hpp"
#include "engine/backends/queued/bounce/bounce_pool.hpp"
#include "engine/backends/queued/bounce/bounce_worker.hpp"

namespace tagwire::backends {

// It has the data of a completion stored first. Once the daemon is lost, it makes up the completions that
// will never come.
class CompletionReader {
 public:
  CompletionReader(QueuePair& queues, PendingOps& pending, BounceWorker& bounces, BouncePool* copies)
      : queues_(queues), pending_(pending), bounces_(bounces), copies_(copies) {}
  CompletionReader(const CompletionReader&) = delete;
  CompletionReader& operator=(const CompletionReader&) = delete;

  [[nodiscard]] bool ready() const {
    return queues_.completions_waiting() != 0 || (queues_.lost() && !pending_.empty());
  }
  std::size_t reap(std::span<tw_completion> out);

 private:
  // Ends an operation, and frees its bounce buffer.
  void close(Entry& entry);
  std::size_t make_lost(std::span<tw_completion> out);

  QueuePair& queues_;
  PendingOps& pending_;
  BounceWorker& bounces_;
  BouncePool* copies_;
  PeerNames names_;
  std::size_t next_lost_ = 0;
};

}  // namespace tagwire::backends
