#include "engine/cores/service.hpp"

#include <fmt/format.h>

#include "engine/queues/verbs.hpp"

namespace tagwire::cores {
namespace {

using namespace queues;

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

Service::Service(core::Core& core, Layout& layout, Window window, std::uint32_t max_operations)
    : core_(core),
      layout_(layout),
      window_(window),
      work_(layout.work),
      done_(layout.done),
      errands_(layout.errands),
      slots_(max_operations),
      handles_(static_cast<std::uint64_t*>(std::calloc(slots_, sizeof(std::uint64_t)))) {
  if (!handles_) throw std::bad_alloc();
}

void Service::retire() {
  retired_ = true;
  core_.cancel_all();
  core_.close();
}

void Service::abandon() {
  ended_ = true;
  core_.cancel_all();
  core_.close();
}

void Service::reject(const char* fault) {
  fault_ = fault;
  abandon();
}

void Service::take_work() {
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

void Service::perform(const Work& work, std::uint32_t position, ConstBytes payload) {
  if (work.verb == Verb::errand_done) return core_.handle_errand(work.name, work.has(kHasValue), payload);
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

bool Service::find_segments(const Work& work, ConstBytes payload) {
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

ConstBuffers Service::sources() {
  std::copy_n(segments_.begin(), segment_count_, sources_.begin());
  return std::span(sources_).first(segment_count_);
}

Operation Service::send(const Work& work, std::uint64_t context, const ConstBuffers& data) {
  return core_.send(work.peer(), tag_of(work), data,
                    {work.level, work.has(kFence), work.has(kWait), value_of(work), context});
}

Operation Service::receive(const Work& work, std::uint64_t context, const Buffers& buffers) {
  return core_.receive(tag_of(work), buffers, {work.peer(), work.offset, context});
}

// The most common work, with its arguments kept in registers.
[[gnu::flatten]] Operation Service::post_message(const Work& work, std::uint64_t context, Bytes buffer) {
  if (work.verb == Verb::receive) return receive(work, context, buffer);
  // The client has just written it, on another core.
  __builtin_prefetch(buffer.data());
  return send(work, context, buffer);
}

Operation Service::post(const Work& work, std::uint64_t context, ConstBytes payload) {
  const Buffers buffers = std::span(segments_).first(segment_count_);
  const Peer peer = work.peer();
  const Bytes first = buffers.segments()[0];
  switch (work.verb) {
    case Verb::send: return send(work, context, sources());
    case Verb::receive: return receive(work, context, buffers);
    case Verb::receive_many:
      return core_.receive_many(tag_of(work), first, {peer, work.offset, work.value, context});
    case Verb::receive_claimed: return core_.receive(Message{.handle = work.name}, buffers, context);
    case Verb::expose:
      return core_.expose(
          buffers,
          {.peer = peer,
           .access = low_nibble<Access>(work.detail),
           .timeout = work.has(kHasValue) ? std::optional(Duration(work.value)) : std::nullopt,
           .level = work.level,
           .context = context},
          handed_by(work));
    case Verb::open_region:
      return core_.open_region(buffers,
                               {peer, low_nibble<Access>(work.detail), work.has(kSingleUse),
                                work.has(kNotice), std::nullopt, context},
                               handed_by(work));
    case Verb::write: return core_.write(peer, place_of(work), sources(), rma_options(work, context));
    case Verb::read:
      return core_.read(peer, place_of(work), buffers, rma_options(work, context), backing_of(work));
    case Verb::atomic:
      return core_.atomic(peer, place_of(work), atomic_of(work, payload, first), rma_options(work, context));
    case Verb::commit:
      return core_.commit(peer, Key{work.name},
                          {reinterpret_cast<const Range*>(payload.data()), payload.size() / sizeof(Range)},
                          {work.has(kFence), context});
    default:
      return core_.finish(peer, Tag{work.name}, static_cast<std::uint32_t>(work.value),
                          {work.has(kWait), work.has(kFence), context});
  }
}

// The call has returned long ago, so its refusal becomes its completion.
void Service::report_refusal(const Work& work, Status status) {
  if (!core_.add_completion({.context = work.slot,
                             .kind = last_kind_of(work.verb),
                             .status = status == Status::try_again ? Status::overloaded : status,
                             .peer = work.peer(),
                             .tag = Tag{work.name}})) {
    reject("it has posted more operations than it may");
  }
}

void Service::answer(const Work& work, std::uint32_t position) {
  if (question_) return reject("it has asked a second question before the first was answered");
  Answer& out = layout_.answer;
  question_ = {position, work.verb == Verb::close || work.verb == Verb::abandon};
  switch (work.verb) {
    case Verb::sync: return;
    case Verb::cancel: out.yes = core_.cancel(Operation(handles_[work.slot])); return;
    case Verb::peek:
    case Verb::claim: {
      const ReceiveOptions options{work.peer(), work.offset};
      const auto found = work.verb == Verb::peek ? core_.peek(Tag{work.name}, options)
                                                 : core_.claim(Tag{work.name}, options);
      out.yes = found.has_value();
      if (found)
        out.message.set({.peer = found->peer,
                         .tag = found->tag,
                         .length = found->length,
                         .offset = found->handle,
                         .immediate = found->immediate});
      return;
    }
    case Verb::discard: out.yes = core_.discard({.handle = work.name}); return;
    case Verb::public_key: {
      const auto key = core_.public_key(work.peer());
      out.yes = key.has_value();
      out.public_key = key.value_or(PublicKey{});
      return;
    }
    case Verb::path: {
      const Path path = core_.path(work.peer()).value_or(Path{});
      out.yes = path.mtu != 0;
      out.mtu = path.mtu;
      out.round_trip_ns = path.round_trip.count();
      out.window = path.window;
      return;
    }
    case Verb::counters: {
      char* end = out.text.data();
      core_.stats().for_each([&](const char* name, const telemetry::Counter& counter) {
        end = fmt::format_to_n(end, &out.text.back() - end, "{} {}\n", name, counter.value()).out;
      });
      *end = 0;
      return;
    }
    case Verb::abandon:
      if (!std::exchange(cancelled_all_, true)) core_.cancel_all();
      return core_.close();
    case Verb::close: return core_.close();
    default: return reject("it has posted work of no known kind");
  }
}

Service::Given Service::give_results() {
  Given given{.completions = give_completions(), .service = give_errands()};
  if (question_ && (!question_->until_closed || core_.closed())) {
    layout_.answered.value.store(question_->position + 1, std::memory_order_release);
    question_.reset();
    given = {.completions = !done_.drained(), .service = true};
  }
  return given;
}

bool Service::give_completions() {
  const std::uint32_t start = done_.position();
  for (; done_.position() - start < DoneRing::kCells && core_.has_completions() && done_.has_room();
       core_.drop_completion()) {
    const Completion& done = core_.next_completion();
    done_.prefetch();
    Done& out = done_.next();
    out.set(done);
    if (retired_ &&
        (done.status == Status::cancelled || done.status == Status::revoked || done.status == Status::closed))
      out.status = Status::daemon_lost;
  }
  // A client that has reaped the last must not find this down while there are more, so it is raised first and
  // lowered last.
  const bool more = core_.has_completions();
  if (more && !backlog_) layout_.backlog.value = 1;
  if (done_.position() != start) done_.publish();
  if (std::exchange(backlog_, more) && !more) layout_.backlog.value = 0;
  return done_.position() != start;
}

bool Service::give_errands() {
  bool any = false;
  for (std::uint32_t count = 0; count < ErrandRing::kCells && core_.wants_errand() && errands_.has_room();
       ++count) {
    const auto errand = core_.poll_errand();
    if (!errand) continue;
    Errand& out = errands_.next();
    out.chore = errand->chore;
    out.op = errand->op;
    out.type = errand->type;
    out.slot = static_cast<std::uint32_t>(errand->context);
    out.position = static_cast<std::uint32_t>(errand->context >> 32);
    out.ticket = errand->ticket;
    out.range = errand->range;
    std::ranges::copy(errand->arguments, out.arguments.begin());
    any = true;
  }
  if (any) errands_.publish();
  // Skipping those of operations that have ended is work too, and the rest must not wait for a wake-up.
  return any || (core_.wants_errand() && errands_.drained());
}

}  // namespace tagwire::cores
