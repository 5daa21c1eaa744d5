// Posts, polls and waits through the rings, and starts the thread that serves bounce requests.
#include "engine/backends/queued/queue_endpoint.hpp"

namespace tagwire::backends {

using base::Backing;
using os::Backoff;

QueueEndpoint::QueueEndpoint(std::shared_ptr<QueueNode> node, QueueNode::Lease lease, ipc::Handles handles)
    : EndpointBackend(handles.address),
      node_(std::move(node)),
      pending_(handles.max_operations, node_->heap()),
      lease_(std::move(lease)),
      queues_(std::move(handles)),
      mappings_(*node_),
      submitter_(queues_, pending_),
      reader_(queues_, pending_),
      bounces_(queues_, pending_, reader_, mappings_) {}

QueueEndpoint::~QueueEndpoint() {
  helper_.reset();
  queues_.ask({.verb = Verb::abandon});
}

Operation QueueEndpoint::post(WorkRequest& request) {
  if (request.work.verb == Verb::read ||
      base::traits_of(request.work.verb).data == base::VerbTraits::Data::open) {
    if (const Status status = choose_backing(request); status != Status::ok) return status;
  }
  const auto guard = enter();
  if (closed_ || queues_.lost()) return closed_ ? Status::closed : Status::daemon_lost;
  return submitter_.post(request);
}

// Decides whether the engine must come back to this side for a target, a region or a read. A read needs that
// only to be flushed, and any read may turn out to be `persistent` if its target asks for it.
Status QueueEndpoint::choose_backing(WorkRequest& request) {
  Work& work = request.work;
  const bool reads = work.verb == Verb::read;
  const bool bounced = !pending_.reaches(request);
  const bool needs_flush = work.level == Level::persistent && (reads || work.lets_peer_change());
  const bool flushable = (bounced || needs_flush) && durable(request);
  if (needs_flush && !flushable) return Status::not_supported;
  if (!bounced) return Status::ok;
  if ((flushable || !reads) && !start_helper(flushable)) return Status::overloaded;
  work.high = static_cast<std::uint8_t>(flushable ? Backing::lazy_durable : Backing::lazy) & 0xfU;
  return Status::ok;
}

bool QueueEndpoint::durable(const WorkRequest& request) {
  const auto guard = enter();
  const rma::PersistentMappings& mappings = mappings_.get();
  return !mappings.empty() && std::ranges::all_of(request.segments(), [&](Range segment) {
    return segment.length == 0 || mappings.find(base::bytes_of(segment)) != nullptr;
  });
}

// A program that uses only shared buffers gets no thread.
bool QueueEndpoint::start_helper(bool flushing) try {
  if (!helper_)
    helper_ =
        std::make_unique<ProgressThread>([this] { return turn_for_caller(); }, queues_.service.descriptor());
  const auto guard = enter();
  if (flushing) bounces_.start_flushing();
  return true;
} catch (const Error&) {
  return false;
}

Duration QueueEndpoint::turn_for_caller() {
  const Duration allowed = bounces_.run();
  if (allowed == Backoff::kSpin) helper_backoff_.reset();
  const Time now = queues_.now();
  const Duration pause = std::min(allowed, helper_backoff_.next(now));
  if (pause <= Backoff::kYield) return pause;
  // So that a file which has been let go of is unmapped.
  mappings_.get();
  queues_.look(now);
  queues_.service.ask();
  return bounces_.run() == Backoff::kSpin ? Backoff::kSpin : pause;
}

Status QueueEndpoint::query(const Work& question, Answer& answer) {
  const auto guard = enter();
  if (question.verb == Verb::cancel) {
    answer.yes = cancel(question.name);
    return answer.yes || !queues_.lost() ? Status::ok : Status::daemon_lost;
  }
  closed_ |= question.verb == Verb::close;
  // The caller is not away, so its helper is not serving the bounce requests.
  if (helper_) bounces_.run();
  const Answer* given = queues_.ask(question, [this] { return bounces_.run(); });
  if (given == nullptr) return Status::daemon_lost;
  std::memcpy(&answer, given, question.verb == Verb::counters ? sizeof answer : offsetof(Answer, text));
  return Status::ok;
}

bool QueueEndpoint::cancel(std::uint64_t handle) {
  Entry* const entry = pending_.entries().find(handle);
  if (entry == nullptr) return false;
  const std::uint32_t slot = pending_.entries().index_of(*entry);
  const Answer* answer = queues_.ask({.verb = Verb::cancel, .slot = slot});
  if (answer == nullptr || !answer->yes) return false;
  entry->released = entry->kind != Kind::release || entry->copy.empty() || !reader_.owes_message(slot);
  return entry->released;
}

void QueueEndpoint::ready_descriptor() {
  queues_.completions.ask();
  // The caller may have been woken by the hang-up.
  queues_.look(queues_.now());
  if (queues_.lost() && pending_.empty()) queues_.mute(queues_.completions);
}

std::size_t QueueEndpoint::reap(std::span<tw_completion> completions) {
  const bool backlogged = queues_.backlogged();
  if (const std::size_t count = reader_.reap(completions); count > 0) return count;
  if (backlogged && !completions.empty()) queues_.ask({.verb = Verb::sync});
  queues_.look_for_loss(queues_.now());
  if (watched_) {
    ready_descriptor();
    if (completions.empty() && reader_.ready()) queues_.ask({.verb = Verb::sync});
  }
  return reader_.reap(completions);
}

std::size_t QueueEndpoint::poll(std::span<tw_completion> completions, std::optional<Duration> timeout) {
  std::size_t count = 0;
  {
    const auto guard = enter();
    if (helper_) {
      bounces_.run();
      helper_->note_turn();
    }
    if (timeout && !reader_.ready()) {
      const Time deadline = after(queues_.now(), std::max(*timeout, Duration::zero()));
      queues_.wait_until([this] { return reader_.ready(); }, [this] { return bounces_.run(); }, deadline,
                         /*for_completions=*/true);
      // With nothing under way, a lost daemon leaves nothing to wait for but the time.
      while (queues_.lost() && !reader_.ready() && queues_.now() < deadline)
        os::idle_for(deadline - queues_.now());
    }
    count = reap(completions);
  }
  if (count == 0 && watched_ && helper_) helper_->call();
  return count;
}

int QueueEndpoint::descriptor() {
  const auto guard = enter();
  // The last poll may have come before this call, and asked for no bell.
  if (!waits_by_request_ && !std::exchange(watched_, true)) reap({});
  return queues_.completions.descriptor();
}

bool QueueEndpoint::prepare_wait() {
  waits_by_request_ = true;
  watched_ = false;
  {
    const auto guard = enter();
    ready_descriptor();
    if (reader_.ready()) return false;
  }
  if (helper_) helper_->call();
  return true;
}

}  // namespace tagwire::backends
