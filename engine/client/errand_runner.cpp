#include "engine/client/errand_runner.hpp"

namespace tagwire::client {
namespace {

using ops::Chore;

// Nothing rings when a flush is done.
constexpr Duration kFlushCheck = std::chrono::microseconds(50);

}  // namespace

Duration ErrandRunner::run_all() {
  bool any = flusher_ && flusher_->collect([this](const rma::FlushJob& job) {
    on_flushed(*flushes_.find(job.owner), job.succeeded);
  });
  std::uint32_t left = conduit_.errands.waiting();
  // What came before these errands may have been for the same memory.
  if (left > 0) reaper_.bring_all_home();
  for (; left > 0; --left) {
    if (flusher_ && flusher_->room() < kMaxSegments) break;
    // The core is told of the room before it is woken by the report.
    const queues::Errand errand = conduit_.errands.next();
    conduit_.errands.release();
    run_one(errand);
    any = true;
  }
  if (flusher_) flusher_->submit();
  return any ? host::Backoff::kSpin : kFlushCheck;
}

void ErrandRunner::run_one(const queues::Errand& errand) {
  Entry* const entry = ledger_.entries().at(errand.slot);
  const Range range = errand.range;
  if (entry == nullptr || entry->position != errand.position || entry->released ||
      !queues::Window{.size = entry->own.size()}.holds(range)) {
    return report(errand.ticket, /*succeeded=*/false);
  }
  switch (errand.chore) {
    case Chore::load:
      entry->own.gather(range.offset,
                        entry->copy.last(entry->own.size()).subspan(range.offset, range.length));
      break;
    case Chore::store:
      entry->own.scatter(range.offset, entry->copy.subspan(range.offset, range.length));
      break;
    case Chore::atomic: {
      ops::Arguments arguments = errand.arguments;
      ops::apply(errand.op, errand.type, arguments, entry->own, range);
      return report(errand.ticket, /*succeeded=*/true, std::span(arguments).first(range.length));
    }
    case Chore::flush: return flush(*entry, errand);
  }
  report(errand.ticket, /*succeeded=*/true);
}

void ErrandRunner::flush(Entry& entry, const queues::Errand& errand) {
  if (entry.kind == Kind::read) {
    entry.own.scatter(0, entry.copy);
    entry.released = true;
  }
  // One more than there are jobs, so that it cannot end early.
  Flush& pending = *flushes_.create(Flush{errand.ticket, {.left = 1}});
  entry.own.for_each_run(errand.range.offset, errand.range.length, [&](ConstBytes run) {
    const auto* medium = media_.get().find(run);
    flusher_->add({medium != nullptr ? *medium : nullptr, run, flushes_.handle_of(pending)});
    ++pending.flushing.left;
  });
  on_flushed(pending, true);
}

void ErrandRunner::on_flushed(Flush& flush, bool succeeded) {
  if (!flush.flushing.note(succeeded)) return;
  report(flush.ticket, !flush.flushing.failed);
  flushes_.destroy(flush);
}

void ErrandRunner::report(std::uint64_t ticket, bool succeeded, ConstBytes fetched) {
  if (conduit_.make_room(fetched.size(), Duration::max()))
    conduit_.post({.verb = queues::Verb::errand_done,
                   .flags = ops::flag_if(succeeded, queues::kHasValue),
                   .name = ticket},
                  fetched);
}

}  // namespace tagwire::client
