// Posts, polls and waits through the rings, and starts the thread that serves the copy log.
#include "engine/backends/queued/queue_endpoint.hpp"

namespace tagwire::backends {
namespace {

using pmd_glue::Backoff;

// How long a call waits for room on the ring, if the daemon is stopped or has no CPU.
constexpr Duration kPatience = std::chrono::seconds(1);

}  // namespace

QueueEndpoint::QueueEndpoint(QueueNode& node, QueueNode::Lease lease)
    : EndpointBackend(lease.handles.address),
      watch_(std::move(lease.watch)),
      queues_(lease.handles, watch_.get(), node.accepts_barriers),
      pending_(lease.handles.max_operations),
      copies_(lease.areas != nullptr ? std::make_unique<BouncePool>(queues_.file()) : nullptr),
      bounces_(queues_, pending_, node),
      submitter_(queues_, pending_, lease.areas, copies_.get()),
      reader_(queues_, pending_, bounces_, copies_.get()),
      engine_(std::move(lease.engine)),
      closing_(lease.closing) {}

// The caller's buffers may be gone already, so what is left in the copy log is not served.
QueueEndpoint::~QueueEndpoint() {
  helper_.reset();
  begin_closing();
  if (!queues_.lost()) queues_.layout().presence.value = ipc::Layout::leaving;
  queues_.ask({.work = {.verb = Verb::abandon}}, [] { return Duration::max(); });
  engine_.reset();
  pending_.entries().for_each([this](Entry& entry) { pending_.close(entry); });
}

void QueueEndpoint::begin_closing() {
  phase_ = Phase::closed;
  if (closing_ != nullptr) *closing_ = true;
}

Operation QueueEndpoint::post(WorkRequest& request) {
  Bytes copy;
  const Route route = submitter_.choose_route(request, copy);
  Status status =
      route == Route::short_copy || (route == Route::direct && request.work.level != Level::persistent)
          ? Status::ok
          : choose_reach(request, route);
  const auto guard = enter();
  if (status == Status::ok) status = make_room(request);
  if (status == Status::ok) return submitter_.post(request, route, copy);
  submitter_.drop(copy);
  return status;
}

Status QueueEndpoint::make_room(const WorkRequest& request) {
  const Work& work = request.work;
  if (phase_ == Phase::closed) return Status::closed;
  if (queues_.lost()) return Status::daemon_lost;
  if (base::Pages::scarce()) return Status::overloaded;
  if (pending_.has_room(WorkSubmitter::completions_of(work), work.payload > 0) &&
      (queues_.has_room(work.payload) || queues_.make_room(work.payload, kPatience, serving())))
    return Status::ok;
  return queues_.lost() ? Status::daemon_lost : Status::try_again;
}

// Says whether this side can flush a target, a region or a read, and starts the helper if the engine may have
// to come back to this side. Any read may turn out to be `persistent`, if its target asks for that.
Status QueueEndpoint::choose_reach(WorkRequest& request, Route route) {
  Work& work = request.work;
  const bool reads = work.verb == Verb::read;
  const bool opens = base::traits_of(work.verb).data == base::VerbTraits::Data::open;
  const bool needs_flush = work.level == Level::persistent && (reads || (opens && work.lets_peer_change()));
  const bool flushable = (route == Route::direct ? needs_flush : reads || opens) && durable(request);
  if (needs_flush && !flushable) return Status::not_supported;
  if (route == Route::direct) return Status::ok;
  if (!start_helper(flushable)) return Status::overloaded;
  if (flushable) work.reach = base::Reach::backed_and_durable;
  return Status::ok;
}

bool QueueEndpoint::durable(const WorkRequest& request) {
  const auto guard = enter();
  const rma::PersistentMappings& mappings = bounces_.mappings();
  return !mappings.empty() && std::ranges::all_of(request.segments(), [&](Range segment) {
    return segment.length == 0 || mappings.find(base::bytes_of(segment)) != nullptr;
  });
}

// A program that uses only shared buffers and short sources gets no helper.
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
  static_cast<void>(bounces_.mappings());
  queues_.look(now, pending_.any_initiated());
  queues_.service.ask();
  return bounces_.run() == Backoff::kSpin ? Backoff::kSpin : pause;
}

Status QueueEndpoint::query(const WorkRequest& question, Answer& answer) {
  const auto guard = enter();
  if (question.work.verb == Verb::cancel) {
    answer.yes = cancel(question.work.name);
    return answer.yes || !queues_.lost() ? Status::ok : Status::daemon_lost;
  }
  if (question.work.verb == Verb::close) begin_closing();
  const Answer* given = queues_.ask(question, serving());
  if (given == nullptr) return Status::daemon_lost;
  // The caller is not away, so its helper is not serving the log.
  bounces_.run();
  std::memcpy(&answer, given, question.work.verb == Verb::counters ? sizeof answer : offsetof(Answer, text));
  return Status::ok;
}

bool QueueEndpoint::cancel(std::uint64_t handle) {
  Entry* const entry = pending_.entries().find(handle);
  if (entry == nullptr) return false;
  const std::uint32_t slot = pending_.entries().index_of(*entry);
  const Answer* answer = queues_.ask({.work = {.verb = Verb::cancel, .slot = slot}}, serving());
  if (answer == nullptr || !answer->yes) return false;
  // The log may hold accesses from before the cancel.
  bounces_.serve_log();
  entry->released = true;
  return true;
}

std::size_t QueueEndpoint::reap(std::span<tw_completion> completions) {
  const bool backlogged = queues_.backlogged();
  if (const std::size_t count = reader_.reap(completions); count > 0) return count;
  if (backlogged && !completions.empty()) queues_.ask({.work = {.verb = Verb::sync}}, serving());
  queues_.look_for_loss(queues_.now(), pending_.any_initiated());
  return reader_.reap(completions);
}

void QueueEndpoint::wait(Duration timeout) {
  const Time deadline = after(queues_.now(), std::max(timeout, Duration::zero()));
  queues_.wait_until(
      [this] { return reader_.ready() || has_news(); }, serving(), deadline,
      pending_.any_initiated() ? QueuePair::Wait::for_completions : QueuePair::Wait::for_arrivals,
      awaits_successor() ? successor_bell_ : -1);
}

std::size_t QueueEndpoint::poll(std::span<tw_completion> completions, std::optional<Duration> timeout) {
  const auto guard = enter();
  if (helper_) {
    bounces_.run();
    helper_->note_turn();
  }
  if (timeout && !reader_.ready()) wait(*timeout);
  return reap(completions);
}

bool QueueEndpoint::prepare_wait() {
  {
    const auto guard = enter();
    queues_.completions.ask();
    // The caller may have been woken by the hang-up.
    queues_.look(queues_.now(), pending_.any_initiated());
    if (queues_.lost() && pending_.empty()) queues_.mute(queues_.completions);
    if (reader_.ready() || has_news()) return false;
  }
  if (pending_.any_needs_helper()) helper_->call();
  return true;
}

}  // namespace tagwire::backends
