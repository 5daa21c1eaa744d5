// Puts operations on the work ring.
#pragma once

#include "engine/backends/queued/bounce/pending_ops.hpp"
#include "engine/backends/queued/queue_pair.hpp"

namespace tagwire::backends {

// The descriptor goes on the ring as it is, except for its buffers. Those become offsets into the shared
// memory, and one that the engine cannot reach is replaced by a bounce buffer.
class WorkSubmitter {
 public:
  WorkSubmitter(QueuePair& queues, PendingOps& pending) : queues_(queues), pending_(pending) {}

  Operation post(base::WorkRequest& request) {
    base::Work& work = request.work;
    const std::uint8_t completions = work.verb == base::Verb::write && work.has(base::Work::kNotice) ? 2 : 1;
    if (!pending_.has_room(completions, work.payload > 0) || !queues_.make_room(work.payload, kPatience))
      return queues_.lost() ? Status::daemon_lost : Status::try_again;

    Entry& entry = pending_.open({request.context, work.peer(), Tag{work.name}, queues_.position(),
                                  base::traits_of(work.verb).last_kind, completions, work.payload > 0},
                                 work.has(base::Work::kFence));
    if (const Status status = pending_.reaches(request) ? Status::ok : pending_.bounce(entry, request);
        status != Status::ok) {
      pending_.close(entry);
      return status;
    }
    for (Range& segment : request.segments()) segment = pending_.window().range_of(segment);
    work.slot = pending_.entries().index_of(entry);
    queues_.post(work, request.payload());
    return Operation(pending_.entries().handle_of(entry));
  }

 private:
  // How long a call waits for room on the ring, if the daemon is stopped or has no CPU.
  static constexpr Duration kPatience = std::chrono::seconds(1);

  QueuePair& queues_;
  PendingOps& pending_;
};

}  // namespace tagwire::backends
