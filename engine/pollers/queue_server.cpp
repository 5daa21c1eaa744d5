// Checks and posts the descriptors on the work ring, and publishes completions and bounce requests.
#include "engine/pollers/queue_server.hpp"

namespace tagwire::pollers {

using namespace ipc;

static_assert(static_cast<int>(BounceOp::flush) == static_cast<int>(ops::MemoryRequest::Action::flush));

QueueServer::QueueServer(protocol::Engine& engine, Layout& layout, Window window,
                         std::uint32_t max_operations)
    : engine_(engine),
      layout_(layout),
      window_(window),
      work_(layout.work),
      done_(layout.done),
      bounces_(layout.bounces),
      slots_(max_operations),
      handles_(static_cast<std::uint64_t*>(std::calloc(slots_, sizeof(std::uint64_t)))),
      unsent_pool_(engine.limits().frames()) {
  if (!handles_) throw std::bad_alloc();
  engine.set_memory_owner(*this);
}

void QueueServer::retire() {
  retired_ = true;
  engine_.cancel_all();
  engine_.close();
}

void QueueServer::abandon() {
  ended_ = true;
  engine_.cancel_all();
  engine_.close();
}

void QueueServer::reject(const char* fault) {
  fault_ = fault;
  abandon();
}

void QueueServer::take_work() {
  const std::uint32_t waiting = work_.waiting();
  if (waiting > WorkRing::kCells) return reject("its work queue is longer than it can be");
  for (std::uint32_t taken = 0; taken < waiting && !ended_; ++taken) {
    const std::uint32_t position = work_.position();
    base::WorkRequest request;
    Work& work = request.work;
    work_.prefetch();
    work_.copy_next(&work);
    const std::uint32_t cells = cells_for(work.payload);
    taken += cells;
    if (work.payload > base::kMaxPayload || taken >= waiting) return reject("a payload is too long");
    for (std::uint32_t cell = 0; cell < cells; ++cell) work_.copy_next(&request.room[cell * sizeof(Work)]);
    perform(request, position);
  }
  work_.release();
}

void QueueServer::perform(base::WorkRequest& request, std::uint32_t position) {
  Work& work = request.work;
  if (work.verb == Verb::bounce_done)
    return engine_.handle_memory(work.name, work.has(Work::kHasValue), request.payload());
  if (work.slot >= slots_) return reject("an operation's number is out of range");
  if (!base::is_operation(static_cast<std::uint32_t>(work.verb))) return answer(work, position);
  for (Range& segment : request.segments()) {
    if (!window_.holds(segment)) return reject("a buffer lies outside its shared memory");
    segment.offset += window_.base;
  }
  // The client has just written a send's data, on another core.
  if (work.verb == Verb::send) __builtin_prefetch(base::bytes_of(work.buffer).data());
  request.context = (std::uint64_t{position} << 32) | work.slot;
  const Operation operation = engine_.check_and_post(request);
  handles_[work.slot] = operation.handle();
  if (operation) return;

  // The client's call returned long ago, so the refusal becomes its completion.
  if (!engine_.add_completion(
          {.context = work.slot,
           .kind = base::traits_of(work.verb).last_kind,
           .status = operation.status() == Status::try_again ? Status::overloaded : operation.status(),
           .peer = work.peer(),
           .tag = Tag{work.name}})) {
    reject("it has posted more operations than it may");
  }
}

void QueueServer::answer(Work& question, std::uint32_t position) {
  if (question_) return reject("it has asked a second question before the first was answered");
  question_ = {position, question.verb == Verb::close || question.verb == Verb::abandon};
  if (question.verb == Verb::cancel) question.name = handles_[question.slot];
  if (!engine_.query(question, layout_.answer)) reject("it has posted work of no known kind");
}

bool QueueServer::request(const ops::MemoryRequest& request) {
  Unsent* unsent = unsent_pool_.create();
  if (unsent == nullptr) return false;
  unsent->request = request;
  unsent_.push_back(*unsent);
  return true;
}

QueueServer::Given QueueServer::give_results() {
  Given given{.completions = give_completions(), .service = give_bounces()};
  if (question_ && (!question_->until_closed || engine_.closed())) {
    layout_.answered.value.store(question_->position + 1, std::memory_order_release);
    question_.reset();
    given = {.completions = !done_.drained(), .service = true};
  }
  return given;
}

bool QueueServer::give_completions() {
  const std::uint32_t start = done_.position();
  for (; done_.position() - start < DoneRing::kCells && engine_.has_completions() && done_.has_room();
       engine_.drop_completion()) {
    done_.prefetch();
    Done& out = done_.next();
    out.set(engine_.next_completion());
    if (retired_ &&
        (out.status == Status::cancelled || out.status == Status::revoked || out.status == Status::closed))
      out.status = Status::daemon_lost;
  }
  // A client that has reaped the last must not find this down while there are more, so it is raised first and
  // lowered last.
  const bool more = engine_.has_completions();
  if (more && !backlog_) layout_.backlog.value = 1;
  if (done_.position() != start) done_.publish();
  if (std::exchange(backlog_, more) && !more) layout_.backlog.value = 0;
  return done_.position() != start;
}

bool QueueServer::give_bounces() {
  bool any = false;
  for (std::uint32_t count = 0; count < BounceRing::kCells && !unsent_.empty() && bounces_.has_room();
       ++count) {
    const ops::MemoryRequest request = unsent_.front().request;
    unsent_pool_.destroy(unsent_.front());
    const auto arguments = engine_.arguments_for(request.ticket);
    if (!arguments) continue;
    BounceRequest& out = bounces_.next();
    out.action = static_cast<BounceOp>(request.action);
    out.op = arguments->op;
    out.type = arguments->type;
    out.slot = static_cast<std::uint32_t>(request.context);
    out.position = static_cast<std::uint32_t>(request.context >> 32);
    out.ticket = request.ticket;
    out.range = request.range;
    std::ranges::copy(arguments->operands, out.arguments.begin());
    any = true;
  }
  if (any) bounces_.publish();
  // Skipping those of operations that have ended is work too, and the rest must not wait for a wake-up.
  return any || (!unsent_.empty() && bounces_.drained());
}

}  // namespace tagwire::pollers
