// Carries out the copy log, and replies to the requests in it.
#include "engine/backends/queued/bounce/bounce_worker.hpp"

namespace tagwire::backends {
namespace {

using ipc::BounceOp;
using ipc::CopyRecord;

// Nothing rings when a flush is done, or when the work ring has room.
constexpr Duration kRecheck = std::chrono::microseconds(50);
// While a flush runs, the daemon hears this often that the program has not stopped.
constexpr Duration kHeartbeat = std::chrono::milliseconds(1);
// A long log is reported in parts, so that the daemon can use the first while the rest is copied.
constexpr std::size_t kBytesPerReport = 64 << 10;

}  // namespace

BounceWorker::BounceWorker(QueuePair& queues, PendingOps& pending, QueueNode& node)
    : queues_(queues),
      pending_(pending),
      mappings_(node),
      next_record_(queues.layout().first_record.data()),
      flushes_(std::size_t{1} << 26) {}

void BounceWorker::serve_log(std::uint64_t tail) {
  std::byte* const file = queues_.file().start.get();
  for (std::size_t unreported = 0; log_head_ != tail;) {
    CopyRecord record;
    std::memcpy(&record, next_record_, sizeof record);
    next_record_ += sizeof record;
    const Bytes own = base::bytes_of({record.address, record.length()});
    switch (record.op()) {
      case CopyRecord::Op::jump: next_record_ = file + record.place(); break;
      case CopyRecord::Op::load: std::memcpy(file + record.place(), own.data(), own.size()); break;
      case CopyRecord::Op::store:
        std::memcpy(own.data(), next_record_, own.size());
        next_record_ += CopyRecord::padded(own.size());
        break;
      case CopyRecord::Op::request: {
        ipc::BounceRequest request;
        std::memcpy(&request, next_record_, sizeof request);
        next_record_ += CopyRecord::padded(record.length());
        run_one(request);
      }
    }
    unreported += record.length();
    if (++log_head_ != tail && unreported < kBytesPerReport) continue;
    unreported = 0;
    queues_.layout().log_head.value.store(log_head_, std::memory_order_release);
    queues_.wake_core();
  }
}

Duration BounceWorker::run_rest() {
  const bool any = flushes_.size() > 0 && exchange_flushes();
  if (queues_.lost()) replies_.clear();
  for (; !replies_.empty() && queues_.has_room(replies_.front().work.payload); replies_.pop_front()) {
    const Reply& late = replies_.front();
    queues_.post(late.work, std::span(late.fetched).first(late.work.payload));
  }
  if (any) return pmd_glue::Backoff::kSpin;
  return flushes_.size() > 0 || !replies_.empty() ? kRecheck : Duration::max();
}

bool BounceWorker::exchange_flushes() {
  const bool any = flusher_->collect(
      [this](const rma::FlushJob& job) { on_flushed(*flushes_.find(job.owner), job.succeeded); });
  for (; !jobs_.empty() && flusher_->room() > 0; jobs_.pop_front()) flusher_->add(std::move(jobs_.front()));
  flusher_->submit();
  if (const Time now = queues_.now(); now >= next_heartbeat_) {
    next_heartbeat_ = now + kHeartbeat;
    queues_.post_nothing();
  }
  return any;
}

void BounceWorker::run_one(const ipc::BounceRequest& bounce) {
  Entry* const entry = pending_.entries().at(bounce.slot);
  const Range range = bounce.range;
  if (entry == nullptr || entry->position != bounce.position || entry->released ||
      !ipc::Window{.size = entry->own.size()}.holds(range)) {
    return reply(bounce.ticket, /*succeeded=*/false);
  }
  if (bounce.action == BounceOp::flush) return flush(*entry, bounce);
  ops::Arguments arguments = bounce.arguments;
  ops::apply(bounce.op, bounce.type, arguments, entry->own, range);
  reply(bounce.ticket, /*succeeded=*/true, std::span(arguments).first(range.length));
}

void BounceWorker::flush(Entry& entry, const ipc::BounceRequest& bounce) {
  if (flushes_.size() == 0) next_heartbeat_ = queues_.now() + kHeartbeat;
  // One more than there are jobs, so that it cannot end early.
  Flush& pending = *flushes_.create(Flush{bounce.ticket, {.left = 1}});
  entry.own.for_each_run(bounce.range.offset, bounce.range.length, [&](ConstBytes run) {
    const auto* mapping = mappings_.get().find(run);
    rma::FlushJob job{mapping != nullptr ? *mapping : nullptr, run, flushes_.handle_of(pending)};
    jobs_.empty() && flusher_->room() > 0 ? flusher_->add(std::move(job)) : jobs_.push_back(std::move(job));
    ++pending.flushing.left;
  });
  on_flushed(pending, true);
}

void BounceWorker::on_flushed(Flush& flush, bool succeeded) {
  if (!flush.flushing.note(succeeded)) return;
  reply(flush.ticket, !flush.flushing.failed);
  flushes_.destroy(flush);
}

void BounceWorker::reply(std::uint64_t ticket, bool succeeded, ConstBytes fetched) {
  const ipc::Work work{.verb = ipc::Verb::bounce_done,
                       .flags = ops::flag_if(succeeded, ipc::Work::kHasValue),
                       .payload = static_cast<std::uint16_t>(fetched.size()),
                       .name = ticket};
  if (replies_.empty() && queues_.has_room(fetched.size())) return queues_.post(work, fetched);
  std::ranges::copy(fetched, replies_.emplace_back(Reply{work, {}}).fetched.begin());
}

}  // namespace tagwire::backends
