// Checks and posts the descriptors on the work ring, and publishes completions and answers.
#include "engine/pollers/queue_server.hpp"

namespace tagwire::pollers {

using namespace ipc;

QueueServer::QueueServer(protocol::Engine& engine, const QueueFile& file, const ClientMemory* memory,
                         std::uint32_t max_operations)
    : engine_(engine),
      layout_(file.layout()),
      memory_(memory),
      short_copies_(file.has_log() ? Window::of(file.bytes(kShortCopies)) : Window()),
      work_(layout_.work),
      done_(layout_.done),
      bounces_(engine, file),
      slots_(max_operations),
      handles_(static_cast<std::uint64_t*>(std::calloc(slots_, sizeof(std::uint64_t)))) {
  if (!handles_) throw std::bad_alloc();
}

void QueueServer::abandon() {
  ended_ = true;
  engine_.cancel_all();
  bounces_.stop();
  engine_.close();
}

void QueueServer::reject(const char* fault) {
  fault_ = fault;
  abandon();
}

bool QueueServer::may_go_on() {
  const std::uint32_t presence = layout_.presence.value.load(std::memory_order_acquire);
  if (presence == Layout::given_up) {
    reject("it took the daemon for lost, which had stopped for too long");
  } else if (memory_ != nullptr && memory_->broken()) {
    reject("a page of its shared memory has gone");
  } else if (bounces_.overflowed()) {
    reject("its copy log has overflowed");
  } else if (presence == Layout::leaving) {
    bounces_.stop();
  }
  return !ended_;
}

bool QueueServer::take_work() {
  const bool news = bounces_.waiting() && bounces_.has_news(engine_.now());
  if (news) bounces_.take_news();
  const std::uint32_t start = work_.position();
  const std::uint32_t waiting = work_.waiting();
  if (ended_ || parked_ || !may_go_on()) return news;
  if (waiting > WorkRing::kCells) reject("its work queue is longer than it can be");
  while (work_.position() - start < waiting && !ended_) {
    const std::uint32_t position = work_.position();
    base::WorkRequest request;
    Work& work = request.work;
    work_.prefetch();
    work_.copy_next(&work);
    if (!base::is_ipv4(work.ip)) request.set_host(layout_.work_hosts[position % WorkRing::kCells]);
    // A receive may take a held message, and so add to the stores that the client has yet to do.
    const bool receives = work.verb >= Verb::receive && work.verb <= Verb::receive_claimed;
    if ((receives && bounces_.behind()) || !engine_.has_time_for(request)) {
      work_.rewind(position);
      break;
    }
    const std::uint32_t cells = cells_for(work.payload);
    if (work.payload > base::kMaxPayload || work_.position() - start + cells > waiting) {
      reject("a payload is too long");
      break;
    }
    for (std::uint32_t cell = 0; cell < cells; ++cell) work_.copy_next(&request.room[cell * sizeof(Work)]);
    perform(request, position);
  }
  show_fences();
  work_.release();
  return news || work_.position() != start;
}

void QueueServer::show_fences() {
  const bool fenced = engine_.fence_holds_any();
  if (std::exchange(fenced_, fenced) != fenced) layout_.fenced.value = fenced ? 1 : 0;
}

// Turns a buffer on the ring into its address here. False if it lies outside the shared memory.
bool QueueServer::locate(Range& segment) const {
  if (memory_ == nullptr) return true;
  const Range copy{segment.offset - (kShortCopiesArea << kAreaShift), segment.length};
  segment.offset =
      short_copies_.holds(copy) ? short_copies_.base + copy.offset : memory_->address_of(segment);
  return segment.offset != 0 || segment.length == 0;
}

// The check sees the client's own addresses, and the engine gets them with their mark.
[[gnu::noinline]] Operation QueueServer::post_lazy(base::WorkRequest& request, std::uint64_t lazy_segments) {
  const Work& work = request.work;
  if (const base::Refusal refusal = ops::check(request, work.verb)) return refusal.status;
  for (Range& segment : request.segments()) {
    if (lazy_segments % 2 == 1) segment.offset |= ipc::kLazy;
    lazy_segments /= 2;
  }
  return engine_.post(request, work.verb);
}

void QueueServer::perform(base::WorkRequest& request, std::uint32_t position) {
  Work& work = request.work;
  if (work.verb == Verb::bounce_done)
    return bounces_.on_reply(work.name, work.has(Work::kHasValue), request.payload());
  if (work.slot >= slots_) return reject("an operation's number is out of range");
  if (!base::is_operation(static_cast<std::uint32_t>(work.verb))) return answer(request, position);
  std::uint64_t lazy_segments = 0;
  for (std::uint64_t bit = 1; Range & segment : request.segments()) {
    if ((segment.offset & ipc::kLazy) != 0 && memory_ != nullptr) {
      segment.offset &= ~ipc::kLazy;
      lazy_segments |= bit;
    } else if (!locate(segment)) {
      return reject("a buffer lies outside its shared memory");
    }
    bit <<= 1;
  }
  // The client has just written a send's data, on another core.
  if (work.verb == Verb::send) __builtin_prefetch(base::bytes_of(work.buffer).data());
  if (work.verb == Verb::send) work.offset = work.offset - 1 < slots_ ? handles_[work.offset - 1] : 0;
  work.reach = lazy_segments == 0 ? base::Reach::direct : std::max(work.reach, base::Reach::backed);
  request.context = (std::uint64_t{position} << 32) | work.slot;
  const Operation operation =
      lazy_segments == 0 ? engine_.check_and_post(request) : post_lazy(request, lazy_segments);
  handles_[work.slot] = operation.handle();
  if (operation) return;

  // The client's call returned long ago, so the refusal becomes its completion.
  const Status status = operation.status() == Status::try_again ? Status::overloaded : operation.status();
  if (work.verb == Verb::send) engine_.end_with_request(work.offset, status);
  if (!engine_.add_completion({.context = work.slot,
                               .kind = base::traits_of(work.verb).last_kind,
                               .status = status,
                               .peer = work.peer(),
                               .tag = Tag{work.name}})) {
    reject("it has posted more operations than it may");
  }
}

void QueueServer::answer(base::WorkRequest& request, std::uint32_t position) {
  Work& question = request.work;
  if (question_) return reject("it has asked a second question before the first was answered");
  question_ = {position, question.verb == Verb::close || question.verb == Verb::abandon};
  if (question.verb == Verb::cancel) question.name = handles_[question.slot];
  if (!engine_.query(request, layout_.answer)) reject("it has posted work of no known kind");
}

QueueServer::Given QueueServer::give_results() {
  if (!may_go_on()) return {};
  // The stores go first, since a client that sees a completion or an answer must find them.
  Given given{.service = bounces_.has_output() && bounces_.give_output()};
  show_fences();
  given.completions = give_completions();
  if (question_ && (!question_->until_closed || engine_.closed())) {
    layout_.answered.value.store(question_->position + 1, std::memory_order_release);
    question_.reset();
    given = {.completions = !done_.drained(), .service = true};
  }
  return given;
}

[[gnu::always_inline]] inline void QueueServer::take_completion(Done& out, base::Host& beside) {
  if (!inherited_.empty()) [[unlikely]] {
    out = inherited_.back().done;
    beside = inherited_.back().host;
    return inherited_.pop_back();
  }
  out.set(engine_.next_completion());
  if (const tw_address address = engine_.next_completion().peer.address; base::introduces(address))
      [[unlikely]]
    beside = engine_.take_introduction(address);
  engine_.drop_completion();
}

bool QueueServer::give_completions() {
  const std::uint32_t start = done_.position();
  while (done_.position() - start < DoneRing::kCells && has_completions() && done_.has_room()) {
    done_.prefetch();
    base::Host& beside = layout_.done_hosts[done_.position() % DoneRing::kCells];
    take_completion(done_.next(), beside);
  }
  // A client that has reaped the last must not find this down while there are more, so it is raised first and
  // lowered last.
  const bool more = has_completions();
  if (more && !backlog_) layout_.backlog.value = 1;
  if (done_.position() != start) done_.publish();
  if (std::exchange(backlog_, more) && !more) layout_.backlog.value = 0;
  return done_.position() != start;
}

void QueueServer::save(ops::Handover& to) {
  ended_ = true;
  const ops::Limits& limits = engine_.limits();
  to.put(std::array{limits.operations, limits.peers, limits.unexpected_bytes}, work_.position(),
         done_.position(), question_, backlog_, fenced_);
  while (has_completions()) {
    Result result{};
    take_completion(result.done, result.host);
    to.next();
    to.put(result);
  }
  to.end();
  bounces_.save(to);
  to.place_of = [this](Range buffer) {
    if (short_copies_.reaches(buffer)) {
      buffer.offset += (kShortCopiesArea << kAreaShift) - short_copies_.base;
    } else if ((buffer.offset & kLazy) == 0) {
      buffer.offset = memory_->ring_offset(buffer);
    }
    return buffer;
  };
  engine_.save(to);
}

void QueueServer::restore(ops::Handover& from) {
  const ops::Limits& limits = engine_.limits();
  if (from.take<std::array<std::size_t, 3>>() !=
      std::array{limits.operations, limits.peers, limits.unexpected_bytes})
    throw Error(Error::Kind::system, "the daemon's limits for an endpoint have changed");
  work_.rewind(from.take<std::uint32_t>());
  done_.go_on_from(from.take<std::uint32_t>());
  from.take(question_, backlog_, fenced_);
  while (from.more()) inherited_.push_back(from.take<Result>());
  std::ranges::reverse(inherited_);
  // A client that never polls gets no more room with each restart.
  ops::Handover::require(inherited_.size() <= 2 * limits.operations);
  bounces_.restore(from);
  from.address_of = [this](Range buffer) {
    ops::Handover::require((buffer.offset & kLazy) != 0 || locate(buffer));
    return buffer;
  };
  from.on_operation = [this](std::uint64_t context, std::uint64_t /*old*/, std::uint64_t handle) {
    handles_[static_cast<std::uint32_t>(context)] = handle;
  };
  engine_.restore(from);
}

}  // namespace tagwire::pollers
