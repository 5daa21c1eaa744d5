// Takes requests from the bounce ring, does each copy or flush, and reports the result.
#include "engine/backends/queued/bounce/bounce_worker.hpp"

namespace tagwire::backends {
namespace {

using ipc::BounceOp;

// Nothing rings when a flush is done.
constexpr Duration kFlushCheck = std::chrono::microseconds(50);

}  // namespace

Duration BounceWorker::run_all() {
  bool any = flusher_ && flusher_->collect([this](const rma::FlushJob& job) {
    on_flushed(*flushes_.find(job.owner), job.succeeded);
  });
  std::uint32_t left = queues_.bounces.waiting();
  // What came before these requests may have been for the same memory.
  if (left > 0) reader_.copy_back_all();
  for (; left > 0; --left) {
    if (flusher_ && flusher_->room() < kMaxSegments) break;
    // The core is told of the room before it is woken by the report.
    const ipc::BounceRequest bounce = queues_.bounces.next();
    queues_.bounces.release();
    run_one(bounce);
    any = true;
  }
  if (flusher_) flusher_->submit();
  return any ? os::Backoff::kSpin : kFlushCheck;
}

void BounceWorker::run_one(const ipc::BounceRequest& bounce) {
  Entry* const entry = pending_.entries().at(bounce.slot);
  const Range range = bounce.range;
  if (entry == nullptr || entry->position != bounce.position || entry->released ||
      !ipc::Window{.size = entry->own.size()}.holds(range)) {
    return report(bounce.ticket, /*succeeded=*/false);
  }
  switch (bounce.action) {
    case BounceOp::load:
      entry->own.gather(range.offset,
                        entry->copy.last(entry->own.size()).subspan(range.offset, range.length));
      break;
    case BounceOp::store:
      entry->own.scatter(range.offset, entry->copy.subspan(range.offset, range.length));
      break;
    case BounceOp::atomic: {
      ops::Arguments arguments = bounce.arguments;
      ops::apply(bounce.op, bounce.type, arguments, entry->own, range);
      return report(bounce.ticket, /*succeeded=*/true, std::span(arguments).first(range.length));
    }
    case BounceOp::flush: return flush(*entry, bounce);
  }
  report(bounce.ticket, /*succeeded=*/true);
}

void BounceWorker::flush(Entry& entry, const ipc::BounceRequest& bounce) {
  if (entry.kind == Kind::read) {
    entry.own.scatter(0, entry.copy);
    entry.released = true;
  }
  // One more than there are jobs, so that it cannot end early.
  Flush& pending = *flushes_.create(Flush{bounce.ticket, {.left = 1}});
  entry.own.for_each_run(bounce.range.offset, bounce.range.length, [&](ConstBytes run) {
    const auto* mapping = mappings_.get().find(run);
    flusher_->add({mapping != nullptr ? *mapping : nullptr, run, flushes_.handle_of(pending)});
    ++pending.flushing.left;
  });
  on_flushed(pending, true);
}

void BounceWorker::on_flushed(Flush& flush, bool succeeded) {
  if (!flush.flushing.note(succeeded)) return;
  report(flush.ticket, !flush.flushing.failed);
  flushes_.destroy(flush);
}

void BounceWorker::report(std::uint64_t ticket, bool succeeded, ConstBytes fetched) {
  if (queues_.make_room(fetched.size(), Duration::max()))
    queues_.post({.verb = ipc::Verb::bounce_done,
                  .flags = ops::flag_if(succeeded, ipc::Work::kHasValue),
                  .name = ticket},
                 fetched);
}

}  // namespace tagwire::backends
