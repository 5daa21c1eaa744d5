// Copies ordinary memory for a daemon that speaks only version 1 of the client protocol.
#pragma once

#include "engine/backends/queued/bounce/bounce_pool.hpp"
#include "engine/backends/queued/pending_ops.hpp"
#include "engine/backends/queued/queue_pair.hpp"

namespace tagwire::backends {

// Such a daemon has no copy log, so each operation gets a bounce buffer of its whole length. A source is
// copied as it is posted, a destination as its completion is read, and a target when the daemon asks.
// docs/daemon.md says how that differs from the other modes. Nothing else uses this class.
class WholeCopies {
 public:
  WholeCopies(QueuePair& queues, PendingOps& pending, BouncePool& pool)
      : queues_(queues), pending_(pending), pool_(pool) {}

  // Gives the entry a bounce buffer, fills it if it is a source, and points the request at it.
  Status bounce(Entry& entry, base::WorkRequest& request);
  void on_post(const base::Work& work) { fenced_ |= work.has(base::Work::kFence) && fetches_ > 0; }
  // Call for each completion, in order.
  void on_completion(const Entry& entry, const ipc::Done& done);
  void on_close(const Entry& entry);

  // Copies back the data of all the completions in the ring, which stay there.
  void copy_back_all();
  // Whether a message in this `receive_many` may have yet to be copied back.
  [[nodiscard]] bool owes_message(std::uint32_t slot) const;

 private:
  template <class Visit>
  void for_each_bounced(const Entry& entry, std::size_t offset, std::size_t size, Visit visit) const;
  void copy_back(const Entry& entry, const ipc::Done& done) const;
  bool is_being_fetched(Range segment);

  QueuePair& queues_;
  PendingOps& pending_;
  BouncePool& pool_;
  std::size_t passing_ = 0;  // copies whose operations end by themselves, so that it is worth trying again
  std::size_t fetches_ = 0;
  bool fenced_ = false;            // a fence was posted behind one of those fetches
  std::uint32_t copied_back_ = 0;  // how many of the oldest completions in the ring
};

}  // namespace tagwire::backends
