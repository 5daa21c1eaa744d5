#include "engine/pollers/queue_server.hpp"

#include <fmt/format.h>

#include "engine/ipc/verbs.hpp"

namespace tagwire::pollers {
namespace {

using namespace ipc;

std::optional<Tag> tag_of(const Work& work) {
  return work.has(kNoTag) ? std::nullopt : std::optional(Tag{work.name});
}
ops::Place place_of(const Work& work) {
  return work.has(kNoTag) ? ops::Place(Key{work.name}) : ops::Place(Tag{work.name});
}
std::optional<std::uint64_t> value_of(const Work& work) {
  return work.has(kHasValue) ? std::optional(work.value) : std::nullopt;
}
ops::Backing backing_of(const Work& work) {
  return std::min(high_nibble<ops::Backing>(work.detail), ops::Backing::durable_copy);
}
ops::Handed handed_by(const Work& work) { return {work.name, backing_of(work), work.offset}; }

RmaOptions rma_options(const Work& work, std::uint64_t context) {
  return {work.offset,      work.level,        work.has(kMore), work.has(kWait),
          work.has(kFence), work.has(kNotice), value_of(work),  context};
}

Atomic atomic_of(const Work& work, ConstBytes payload, Bytes fetched) {
  const auto op = low_nibble<AtomicOp>(work.detail);
  const std::size_t size = op == AtomicOp::compare_swap ? payload.size() / 2 : payload.size();
  return {op, high_nibble<NumberType>(work.detail), payload.first(size), payload.subspan(size), fetched};
}

}  // namespace

QueueServer::QueueServer(protocol::Engine& engine, Layout& layout, Window window,
                         std::uint32_t max_operations)
    : engine_(engine),
      layout_(layout),
      window_(window),
      work_(layout.work),
      done_(layout.done),
      bounces_(layout.bounces),
      slots_(max_operations),
      handles_(static_cast<std::uint64_t*>(std::calloc(slots_, sizeof(std::uint64_t)))) {
  if (!handles_) throw std::bad_alloc();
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
    Work work;
    work_.prefetch();
    work_.copy_next(&work);
    const std::uint32_t cells = cells_for(work.payload);
    taken += cells;
    if (work.payload > kMaxPayload || taken >= waiting) return reject("a payload is too long");
    alignas(Range) std::array<std::byte, kMaxPayload> payload;
    for (std::uint32_t cell = 0; cell < cells; ++cell) work_.copy_next(&payload[cell * sizeof(Work)]);
    perform(work, position, std::span(payload).first(work.payload));
  }
  work_.release();
}

void QueueServer::perform(const Work& work, std::uint32_t position, ConstBytes payload) {
  if (work.verb == Verb::bounce_done) return engine_.handle_bounce(work.name, work.has(kHasValue), payload);
  if (work.slot >= slots_) return reject("an operation's number is out of range");
  if (work.verb < Verb::send || work.verb > Verb::finish) return answer(work, position);
  const std::uint64_t context = (std::uint64_t{position} << 32) | work.slot;
  const bool plain = work.verb <= Verb::receive && !work.has(kList);
  if (!(plain ? window_.holds(work.buffer) : find_segments(work, payload)))
    return reject("a buffer lies outside its shared memory");
  const Operation operation =
      plain ? post_message(work, context, window_.bytes(work.buffer)) : post(work, context, payload);
  handles_[work.slot] = operation.handle();
  if (!operation) report_refusal(work, operation.status());
}

bool QueueServer::find_segments(const Work& work, ConstBytes payload) {
  if (!work.has(kList)) {
    segment_count_ = 1;
    segments_[0] = window_.bytes(work.buffer);
    return window_.holds(work.buffer);
  }
  bool inside = payload.size() % sizeof(Range) == 0;
  segments_[segment_count_ = 0] = {};
  if (inside) {
    ops::for_each_range(payload, [&](Range range) {
      inside &= window_.holds(range);
      segments_[segment_count_++] = window_.bytes(range);
    });
  }
  return inside;
}

ConstBuffers QueueServer::sources() {
  std::copy_n(segments_.begin(), segment_count_, sources_.begin());
  return std::span(sources_).first(segment_count_);
}

Operation QueueServer::send(const Work& work, std::uint64_t context, const ConstBuffers& data) {
  return engine_.send(work.peer(), tag_of(work), data,
                      {work.level, work.has(kFence), work.has(kWait), value_of(work), context});
}

Operation QueueServer::receive(const Work& work, std::uint64_t context, const Buffers& buffers) {
  return engine_.receive(tag_of(work), buffers, {work.peer(), work.offset, context});
}

// The most common work, with its arguments kept in registers.
[[gnu::flatten]] Operation QueueServer::post_message(const Work& work, std::uint64_t context, Bytes buffer) {
  if (work.verb == Verb::receive) return receive(work, context, buffer);
  // The client has just written it, on another core.
  __builtin_prefetch(buffer.data());
  return send(work, context, buffer);
}

Operation QueueServer::post(const Work& work, std::uint64_t context, ConstBytes payload) {
  const Buffers buffers = std::span(segments_).first(segment_count_);
  const Peer peer = work.peer();
  const Bytes first = buffers.segments()[0];
  switch (work.verb) {
    case Verb::send: return send(work, context, sources());
    case Verb::receive: return receive(work, context, buffers);
    case Verb::receive_many:
      return engine_.receive_many(tag_of(work), first, {peer, work.offset, work.value, context});
    case Verb::receive_claimed: return engine_.receive(Message{.handle = work.name}, buffers, context);
    case Verb::expose:
      return engine_.expose(
          buffers,
          {.peer = peer,
           .access = low_nibble<Access>(work.detail),
           .timeout = work.has(kHasValue) ? std::optional(Duration(work.value)) : std::nullopt,
           .level = work.level,
           .context = context},
          handed_by(work));
    case Verb::open_region:
      return engine_.open_region(buffers,
                                 {peer, low_nibble<Access>(work.detail), work.has(kSingleUse),
                                  work.has(kNotice), std::nullopt, context},
                                 handed_by(work));
    case Verb::write: return engine_.write(peer, place_of(work), sources(), rma_options(work, context));
    case Verb::read:
      return engine_.read(peer, place_of(work), buffers, rma_options(work, context), backing_of(work));
    case Verb::atomic:
      return engine_.atomic(peer, place_of(work), atomic_of(work, payload, first),
                            rma_options(work, context));
    case Verb::commit:
      return engine_.commit(peer, Key{work.name},
                            {reinterpret_cast<const Range*>(payload.data()), payload.size() / sizeof(Range)},
                            {work.has(kFence), context});
    default:
      return engine_.finish(peer, Tag{work.name}, static_cast<std::uint32_t>(work.value),
                            {work.has(kWait), work.has(kFence), context});
  }
}

// The call has returned long ago, so its refusal becomes its completion.
void QueueServer::report_refusal(const Work& work, Status status) {
  if (!engine_.add_completion({.context = work.slot,
                               .kind = last_kind_of(work.verb),
                               .status = status == Status::try_again ? Status::overloaded : status,
                               .peer = work.peer(),
                               .tag = Tag{work.name}})) {
    reject("it has posted more operations than it may");
  }
}

void QueueServer::answer(const Work& work, std::uint32_t position) {
  if (question_) return reject("it has asked a second question before the first was answered");
  Answer& out = layout_.answer;
  question_ = {position, work.verb == Verb::close || work.verb == Verb::abandon};
  switch (work.verb) {
    case Verb::sync: return;
    case Verb::cancel: out.yes = engine_.cancel(Operation(handles_[work.slot])); return;
    case Verb::peek:
    case Verb::claim: {
      const ReceiveOptions options{work.peer(), work.offset};
      const auto found = work.verb == Verb::peek ? engine_.peek(Tag{work.name}, options)
                                                 : engine_.claim(Tag{work.name}, options);
      out.yes = found.has_value();
      if (found)
        out.message.set({.peer = found->peer,
                         .tag = found->tag,
                         .length = found->length,
                         .offset = found->handle,
                         .immediate = found->immediate});
      return;
    }
    case Verb::discard: out.yes = engine_.discard({.handle = work.name}); return;
    case Verb::public_key: {
      const auto key = engine_.public_key(work.peer());
      out.yes = key.has_value();
      out.public_key = key.value_or(PublicKey{});
      return;
    }
    case Verb::path: {
      const Path path = engine_.path(work.peer()).value_or(Path{});
      out.yes = path.mtu != 0;
      out.mtu = path.mtu;
      out.round_trip_ns = path.round_trip.count();
      out.window = path.window;
      return;
    }
    case Verb::counters: {
      char* end = out.text.data();
      engine_.stats().for_each([&](const char* name, const telemetry::Counter& counter) {
        end = fmt::format_to_n(end, &out.text.back() - end, "{} {}\n", name, counter.value()).out;
      });
      *end = 0;
      return;
    }
    case Verb::abandon:
      if (!std::exchange(cancelled_all_, true)) engine_.cancel_all();
      return engine_.close();
    case Verb::close: return engine_.close();
    default: return reject("it has posted work of no known kind");
  }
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
    const Completion& done = engine_.next_completion();
    done_.prefetch();
    Done& out = done_.next();
    out.set(done);
    if (retired_ &&
        (done.status == Status::cancelled || done.status == Status::revoked || done.status == Status::closed))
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
  for (std::uint32_t count = 0; count < BounceRing::kCells && engine_.wants_bounce() && bounces_.has_room();
       ++count) {
    const auto bounce = engine_.poll_bounce();
    if (!bounce) continue;
    BounceRequest& out = bounces_.next();
    out.action = bounce->action;
    out.op = bounce->op;
    out.type = bounce->type;
    out.slot = static_cast<std::uint32_t>(bounce->context);
    out.position = static_cast<std::uint32_t>(bounce->context >> 32);
    out.ticket = bounce->ticket;
    out.range = bounce->range;
    std::ranges::copy(bounce->arguments, out.arguments.begin());
    any = true;
  }
  if (any) bounces_.publish();
  // Skipping those of operations that have ended is work too, and the rest must not wait for a wake-up.
  return any || (engine_.wants_bounce() && bounces_.drained());
}

}  // namespace tagwire::pollers
