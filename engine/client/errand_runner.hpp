#pragma once

#include "engine/client/conduit.hpp"
#include "engine/client/ledger.hpp"
#include "engine/client/queue_node.hpp"
#include "engine/client/reaper.hpp"
#include "engine/host/flush_worker.hpp"
#include "engine/ops/flushes.hpp"

namespace tagwire::client {

// Does for the daemon what it cannot do itself: it reads, writes and flushes the caller's ordinary memory.
class ErrandRunner {
 public:
  ErrandRunner(Conduit& conduit, Ledger& ledger, Reaper& reaper, QueueNode::MediaView& media)
      : conduit_(conduit), ledger_(ledger), reaper_(reaper), media_(media) {}

  // Before the first buffer that can be flushed. Throws `Error`.
  void start_flushing() {
    if (!flusher_) flusher_.emplace();
  }

  // Returns how long it can be left alone unless the bell rings, or `kSpin` if it has done something.
  Duration run() {
    return conduit_.errands.waiting() == 0 && flushes_.size() == 0 ? Duration::max() : run_all();
  }

 private:
  struct Flush {
    std::uint64_t ticket;
    ops::Flushing flushing;
  };

  Duration run_all();
  void run_one(const queues::Errand& errand);
  void flush(Entry& entry, const queues::Errand& errand);
  void on_flushed(Flush& flush, bool succeeded);
  void report(std::uint64_t ticket, bool succeeded, ConstBytes fetched = {});

  Conduit& conduit_;
  Ledger& ledger_;
  Reaper& reaper_;
  QueueNode::MediaView& media_;
  base::Pool<Flush> flushes_{host::FlushWorker::kCapacity};
  std::optional<host::FlushWorker> flusher_;
};

}  // namespace tagwire::client
