// Reads, writes and flushes the program's ordinary memory for the daemon, which cannot reach it.
#pragma once

#include <deque>

#include "engine/backends/queued/pending_ops.hpp"
#include "engine/backends/queued/queue_node.hpp"
#include "engine/backends/queued/queue_pair.hpp"
#include "engine/ipc/copy_log.hpp"
#include "engine/ops/flushes.hpp"
#include "engine/ops/heads.hpp"
#include "engine/runtime/flush_worker.hpp"

namespace tagwire::backends {

// It never waits. The daemon may take no work until the log is served, so a reply that finds no room on the
// work ring is kept here, as is a flush that finds none with the flush worker.
class BounceWorker {
 public:
  BounceWorker(QueuePair& queues, PendingOps& pending, QueueNode& node);

  // Before the first buffer that can be flushed. Throws `Error`.
  void start_flushing() {
    if (!flusher_) flusher_.emplace();
  }
  [[nodiscard]] const rma::PersistentMappings& mappings() { return mappings_.get(); }

  // Carries out the whole copy log. True if there was anything in it.
  bool serve_log() {
    const std::uint64_t tail = queues_.log_tail();
    if (tail == log_head_) return false;
    serve_log(tail);
    return true;
  }
  // Does all that there is to do. Returns how long it can be left alone unless the bell rings, or `kSpin` if
  // it has done something.
  Duration run() {
    const bool served = serve_log();
    const Duration pause = flushes_.size() == 0 && replies_.empty() ? Duration::max() : run_rest();
    return served ? pmd_glue::Backoff::kSpin : pause;
  }

 private:
  struct Flush {
    std::uint64_t ticket;
    ops::Flushing flushing;
  };
  struct Reply {
    ipc::Work work;
    ops::Arguments fetched;
  };

  void serve_log(std::uint64_t tail);
  Duration run_rest();
  void run_one(const ipc::BounceRequest& bounce);
  void flush(Entry& entry, const ipc::BounceRequest& bounce);
  bool exchange_flushes();
  void on_flushed(Flush& flush, bool succeeded);
  void reply(std::uint64_t ticket, bool succeeded, ConstBytes fetched = {});

  QueuePair& queues_;
  PendingOps& pending_;
  QueueNode::MappingsView mappings_;
  const std::byte* next_record_;
  std::uint64_t log_head_ = 0;
  std::deque<Reply> replies_;
  base::Pool<Flush> flushes_;
  std::deque<rma::FlushJob> jobs_;
  Time next_heartbeat_;
  std::optional<runtime::FlushWorker> flusher_;
};

}  // namespace tagwire::backends
