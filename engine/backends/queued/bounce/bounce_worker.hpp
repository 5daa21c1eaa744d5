// Reads, writes and flushes the program's ordinary memory for the daemon, which cannot reach it.
#pragma once

#include "engine/backends/queued/bounce/pending_ops.hpp"
#include "engine/backends/queued/completion_reader.hpp"
#include "engine/backends/queued/queue_node.hpp"
#include "engine/backends/queued/queue_pair.hpp"
#include "engine/ops/flushes.hpp"
#include "engine/ops/heads.hpp"
#include "engine/runtime/flush_worker.hpp"

namespace tagwire::backends {

class BounceWorker {
 public:
  BounceWorker(QueuePair& queues, PendingOps& pending, CompletionReader& reader,
               QueueNode::MappingsView& mappings)
      : queues_(queues), pending_(pending), reader_(reader), mappings_(mappings) {}

  // Before the first buffer that can be flushed. Throws `Error`.
  void start_flushing() {
    if (!flusher_) flusher_.emplace();
  }

  // Returns how long it can be left alone unless the bell rings, or `kSpin` if it has done something.
  Duration run() {
    return queues_.bounces.waiting() == 0 && flushes_.size() == 0 ? Duration::max() : run_all();
  }

 private:
  struct Flush {
    std::uint64_t ticket;
    ops::Flushing flushing;
  };

  Duration run_all();
  void run_one(const ipc::BounceRequest& bounce);
  void flush(Entry& entry, const ipc::BounceRequest& bounce);
  void on_flushed(Flush& flush, bool succeeded);
  void report(std::uint64_t ticket, bool succeeded, ConstBytes fetched = {});

  QueuePair& queues_;
  PendingOps& pending_;
  CompletionReader& reader_;
  QueueNode::MappingsView& mappings_;
  base::Pool<Flush> flushes_{runtime::FlushWorker::kCapacity};
  std::optional<runtime::FlushWorker> flusher_;
};

}  // namespace tagwire::backends
