// Takes each request from its post, through fences and the peer's replies, to its completion.
#include "engine/ops/initiator.hpp"

#include "engine/ops/target_service.hpp"

namespace tagwire::ops {
namespace {

using wire::FrameType;

// The peer sends these codes only for a request that it did not act on.
Effect effect_of(Status status) {
  switch (status) {
    case Status::ok: return Effect::complete;
    case Status::no_target:
    case Status::access_denied:
    case Status::out_of_bounds:
    case Status::overloaded:
    case Status::not_supported:
    case Status::declined: return Effect::none;
    default: return Effect::possible;
  }
}

}  // namespace

// Ends requests of one channel with success. They are counted together, and make room for others together.
class Initiator::Successes {
 public:
  explicit Successes(Initiator& initiator) : initiator_(initiator) {}
  Successes(const Successes&) = delete;
  Successes& operator=(const Successes&) = delete;
  ~Successes() {
    if (channel_ == nullptr) return;
    time();
    initiator_.context_.stats.bytes_sent.add(sent_);
    initiator_.fill_room(*channel_);
  }

  void add(Request& request) {
    if (channel_ != nullptr && request.began != began_) time();
    channel_ = request.channel;
    began_ = request.began;
    ++count_;
    if (request.head.type <= FrameType::write) sent_ += request.head.length;
    initiator_.complete(request, Status::ok, Effect::complete);
    initiator_.erase(request);
  }

 private:
  void time() {
    initiator_.context_.instruments.operations.record(initiator_.context_.now() - began_,
                                                      std::exchange(count_, 0));
  }

  Initiator& initiator_;
  Channel* channel_ = nullptr;
  Time began_;
  std::uint64_t count_ = 0;  // of those that began then
  std::uint64_t sent_ = 0;
};

Initiator::Initiator(Context& context, TargetService& targets)
    : context_(context),
      targets_(targets),
      awaiting_(context.limits.operations, context.hash_seed),
      requests_(context.limits.operations),
      deadlines_(context.limits.operations) {}

[[gnu::flatten, gnu::noinline]] Operation Initiator::post(const WorkRequest& posted) {
  return post(posted, posted.work.verb);
}
[[gnu::flatten, gnu::noinline]] Operation Initiator::send(const WorkRequest& posted) {
  return post(posted, Verb::send);
}
[[gnu::flatten, gnu::noinline]] Operation Initiator::write(const WorkRequest& posted) {
  return post(posted, Verb::write);
}

// Inlined, so that the head is written straight to its record.
[[gnu::always_inline]] inline Operation Initiator::post(const WorkRequest& posted, Verb verb) {
  const Work& work = posted.work;
  const wire::Head head = head_of(work, verb);
  const bool notice = (head.extra & wire::kNotice) != 0;
  const bool has_arguments = head.type >= FrameType::atomic;
  if (!context_.completions.has_room(notice ? 2 : 1) || requests_.available() == 0) return Status::try_again;
  Channel* channel = context_.reach(posted);
  if (channel == nullptr) return Status::overloaded;
  if ((head.features() & ~channel->features) != 0) return Status::not_supported;
  RequestWindow& window = channel->window_for(head.type);
  if (window.open >= channel->max_requests && !context_.limits.waits_for_window) return Status::try_again;
  Memory memory;
  if (has_arguments) memory = Memory(base::bytes_of(base::segment_of(posted.room.data(), work.payload)));
  if (has_arguments ? !memory.copy(context_.scratch) : !memory.attach(posted, context_.scratch))
    return Status::try_again;
  if (verb == Verb::read && work.level == Level::persistent && !context_.durable(memory)) {
    memory.release(context_.scratch);
    return Status::not_supported;
  }

  context_.completions.reserve();
  if (notice) context_.completions.reserve();
  last_was_lone_ = (channel->sends.open | channel->rma.open) == 0;
  ++window.open;
  Request& request = *requests_.create();
  // Field by field, since a copy of the whole would stall on the stores that have just made it.
  request.head = {head.type, head.flags, 0, head.tag, head.offset, memory.size(), head.immediate, head.extra};
  request.owner = this;
  request.memory = memory;
  request.source = &request.memory;
  request.end = verb == Verb::read ? 0 : memory.size();
  request.context = posted.context;
  if (verb == Verb::send) request.target = work.offset;
  if (verb == Verb::atomic) {
    request.fetched = base::bytes_of(work.buffer).data();
    request.fetched_reach = work.reach;
  }
  request.owed = notice ? Owed::notice_and_completion : Owed::completion;
  request.flags = work.flags;
  request.kind = base::traits_of(verb).last_kind;
  const bool held =
      (work.has(Work::kFence) && fence_holds(*channel)) || !channel->fenced.empty() || channel->holds;
  request.state = held ? State::fenced : State::waiting;
  held ? ++held_ : ++channel->unfenced;
  const Operation operation(make_handle(Holder::initiator, requests_.handle_of(request)));

  if (const Status status = context_.join(*channel, channel->requests, request, posted);
      status != Status::ok) {
    fail(request, status);
    return operation;
  }
  if (work.timeout != Duration::zero()) set_deadline(request, work.timeout);
  // Behind a fence the source may still change, so only a request that has none completes now.
  if (head.level() == Level::reusable && (!held || has_arguments || memory.size() == 0))
    complete_if_reusable(request);
  held ? channel->fenced.push_back(request) : launch(request, window);
  return operation;
}

// A short `reusable` request completes as soon as the engine has its own copy.
[[gnu::noinline]] void Initiator::complete_if_reusable(Request& request) {
  const wire::Head& head = request.head;
  if (head.level() == Level::reusable && request.owed != Owed::nothing && head.type != FrameType::read &&
      !fetches(head) && !request.memory.backed() && context_.scratch.size() < context_.limits.copies &&
      (head.type >= FrameType::atomic || request.memory.copy(context_.scratch))) {
    complete(request, Status::ok, Effect::possible);
  }
}

[[gnu::noinline]] void Initiator::set_deadline(Request& request, Duration timeout) {
  const Time due = after(context_.now(), timeout);
  request.deadline = deadlines_.create();
  request.deadline->request = &request;
  timers_.wake_by(*request.deadline, due);
  context_.wake_by(due);
}

Time Initiator::expire() {
  while (const Deadline* deadline = timers_.pop_due(context_.now()))
    cancel(*deadline->request, Status::expired);
  return timers_.next_deadline();
}

// Data that is still on its way into backed memory holds a fence as an open request does.
[[gnu::noinline]] bool Initiator::fence_holds(Channel& channel) const {
  if (std::exchange(channel.fetched_backed, false))
    channel.fence_mark = context_.backing->settle(channel.outbox.ticket);
  return channel.unfenced > 0 || channel.settled < channel.fence_mark;
}

Channel* Initiator::channel_of(std::uint64_t slot) const {
  const Request* request = requests_.find(slot);
  return request != nullptr && !request->withdrawn() ? request->channel : nullptr;
}

void Initiator::launch(Request& request, RequestWindow& window) {
  if (window.launched >= request.channel->max_requests) return window.waiting.push_back(request);
  ++window.launched;
  request.state = State::queued;
  context_.send(*request.channel, request);
}

// Whoever makes room calls this, so a later request finds none while an earlier one waits.
[[gnu::noinline]] void Initiator::launch_waiting(Channel& channel, RequestWindow& window) {
  while (!window.waiting.empty() && window.launched < channel.max_requests && !channel.ending) {
    auto& request = static_cast<Request&>(window.waiting.front());
    window.waiting.pop_front();
    launch(request, window);
  }
}

[[gnu::noinline]] void Initiator::lift_fences(Channel& channel) {
  while (!channel.fenced.empty() && !channel.ending && !channel.holds && !cancelling_all_) {
    auto& request = static_cast<Request&>(channel.fenced.front());
    if ((request.flags & Work::kFence) != 0 && fence_holds(channel)) return;
    channel.fenced.pop_front();
    request.state = State::waiting;
    --held_;
    ++channel.unfenced;
    complete_if_reusable(request);
    launch(request, channel.window_for(request.head.type));
  }
}

bool Initiator::can_restart(const Channel& channel) {
  return std::ranges::none_of(channel.requests, [&](const ChannelMember& member) {
    const auto& request = static_cast<const Request&>(member);
    return request.state >= State::pulled ||
           (request.state > State::queued && request.head.id < channel.delivered_below);
  });
}

void Initiator::on_start(Outbound& outbound) {
  auto& request = static_cast<Request&>(outbound);
  Channel& channel = *request.channel;
  wire::Head& head = request.head;
  head.id = channel.next_request++;
  request.began = context_.now();
  request.state = State::awaiting_reply;

  if (head.type == FrameType::send) {
    if (head.length <= channel.max_eager && channel.send_credit.take(charge_for(head.length))) {
      request.charge = charge_for(head.length);
      if (head.level() != Level::visible) {
        request.state = State::awaiting_ack;
        request.wants_prompt_ack = request.owed != Owed::nothing && (request.flags & Work::kWait) == 0;
        return;
      }
    } else {
      if (head.length <= channel.max_eager) context_.stats.credit_stalls.add();
      head.flags |= wire::kHeaderOnly;
      request.end = 0;
    }
  }
  awaiting_.insert(request, head.id, channel.serial);
}

[[gnu::flatten]] void Initiator::on_drained(Outbound& outbound) {
  Successes successes(*this);
  for (Outbound* next = &outbound; next != nullptr;) {
    auto& request = static_cast<Request&>(*std::exchange(next, next->next_in_row));
    if (request.withdrawn()) {
      requests_.destroy(request);
    } else if (request.state == State::awaiting_ack) {
      // Behind a lost head the peer only holds the message, and would drop it if this side died now.
      request.head.id >= request.channel->delivered_below ? request.channel->unconfirmed.push_back(request)
                                                          : successes.add(request);
    }
  }
}

Verdict Initiator::on_progress(Channel& channel, const wire::Frame& frame) {
  if (frame.id > channel.next_request) return Verdict::violation;
  channel.send_credit.raise_limit(frame.value);
  if (frame.id <= channel.delivered_below) return Verdict::accepted;
  channel.delivered_below = frame.id;
  for (auto next = channel.unconfirmed.begin(); next != channel.unconfirmed.end();) {
    auto& request = static_cast<Request&>(*next++);
    if (request.head.id < frame.id) end(request, Status::ok, Effect::complete);
  }
  return Verdict::accepted;
}

[[gnu::noinline]] Verdict Initiator::on_response(Channel& channel, const wire::Frame& frame) {
  Request* request = find(channel, frame.id);
  if (request == nullptr) return Verdict::accepted;
  if (fetches(request->head) && request->head_written() && frame.payload.size() == extent_of(request->head)) {
    const Memory fetched({request->fetched, frame.payload.size()}, request->fetched_reach);
    context_.put(fetched, 0, frame.payload);
    channel.fetched_backed |= fetched.backed();
    end(*request, Status::ok, Effect::complete);
    return Verdict::accepted;
  }
  if (request->head.type != FrameType::read || !within(frame, request->head.length))
    return Verdict::violation;
  if (request->state == State::flushing) return Verdict::accepted;

  request->response_level = frame.level();
  if (frame.level() == Level::persistent && !context_.durable(request->memory)) {
    end_read(*request, wire::Code::not_supported, Effect::none);
    return Verdict::accepted;
  }
  if (!request->arrived.add(frame.value, frame.payload.size(), channel.runs)) return Verdict::no_room;
  context_.put(request->memory, frame.value, frame.payload);
  channel.fetched_backed |= request->memory.backed();
  if (request->arrived.prefix() < request->head.length) return Verdict::accepted;
  std::max(frame.level(), request->head.level()) == Level::persistent
      ? flush(*request)
      : end_read(*request, wire::Code::ok, Effect::complete);
  return Verdict::accepted;
}

void Initiator::flush(Request& request) {
  const std::uint64_t slot = requests_.handle_of(request);
  request.state = State::flushing;
  request.flushing = {.left = 1};
  context_.flush(request.flushing, request.memory,
                 {Backing::Job::Action::flush,
                  request.context,
                  {0, request.head.length},
                  make_handle(Holder::initiator, slot)});
  on_flushed(slot, true);
}

void Initiator::on_flushed(std::uint64_t slot, bool succeeded) {
  Request* request = requests_.find(slot);
  if (request == nullptr || request->withdrawn() || !request->flushing.note(succeeded)) return;
  const bool failed = request->flushing.failed;
  (failed ? context_.stats.flushes_failed : context_.stats.flushes_done).add();
  end_read(*request, failed ? wire::Code::flush_failed : wire::Code::ok,
           failed ? Effect::possible : Effect::complete);
}

void Initiator::end_read(Request& request, wire::Code code, Effect effect) {
  if (request.response_level >= Level::visible)
    context_.note_placed(*request.channel, request.memory, FrameType::done, request.head.id,
                         wire::Outcome{.code = code}.pack());
  end(request, wire::status_of(code), effect);
}

Verdict Initiator::on_visible(Channel& channel, const wire::Frame& frame) {
  Request* request = find(channel, frame.id);
  if (request != nullptr && request->owed == Owed::notice_and_completion) {
    request->owed = Owed::completion;
    report(*request, Kind::notice, Status::ok, Effect::complete);
  }
  return Verdict::accepted;
}

void Initiator::on_features(Channel& channel) {
  for (auto next = channel.requests.begin(); next != channel.requests.end();) {
    auto& request = static_cast<Request&>(*next++);
    if ((request.head.features() & ~channel.features) != 0) fail(request, Status::not_supported);
  }
  for (RequestWindow* window : {&channel.sends, &channel.rma}) launch_waiting(channel, *window);
}

[[gnu::noinline, gnu::flatten]] Verdict Initiator::on_result(Channel& channel, const wire::Frame& frame) {
  const auto outcome = wire::Outcome::unpack(frame.value);
  const Status status = wire::status_of(outcome.code);
  Successes successes(*this);
  for (std::uint32_t index = 0; index < outcome.count; ++index) {
    Request* request = find(channel, frame.id + index);
    if (request == nullptr) continue;
    // A read succeeds by its data alone, and nothing can succeed before it was sent.
    if (status == Status::ok &&
        (request->head.type == FrameType::read || fetches(request->head) || !request->head_written())) {
      return Verdict::violation;
    }
    status == Status::ok ? successes.add(*request) : end(*request, status, effect_of(status));
  }
  return Verdict::accepted;
}

[[gnu::noinline]] Verdict Initiator::on_pull(Channel& channel, const wire::Frame& frame) {
  Request* request = find(channel, frame.id);
  if (request == nullptr || request->state == State::pulled) return Verdict::accepted;
  if (request->head.type > FrameType::write || !request->head_written() ||
      frame.value > request->head.length) {
    return Verdict::violation;
  }
  request->state = State::pulled;
  request->sent = 0;
  request->end = frame.value;
  unlist<Outbound>(*request);
  if (frame.value > 0) context_.send(channel, *request);
  return Verdict::accepted;
}

Verdict Initiator::on_hold(Channel& channel, const wire::Frame& frame) {
  Request* request = find(channel, frame.id);
  if (request != nullptr && request->head_written() && request->state != State::pulled)
    unlist<Outbound>(*request);
  return Verdict::accepted;
}

bool Initiator::cancel(std::uint64_t slot) {
  Request* request = requests_.find(slot);
  return request != nullptr && cancel(*request);
}

// The caller's buffers may be gone already, so no fence may lift, and copy one, until all are cancelled.
void Initiator::cancel_all() {
  cancelling_all_ = true;
  requests_.for_each([this](Request& request) { cancel(request); });
  cancelling_all_ = false;
  context_.for_each_channel([this](Channel& channel) { lift_fences(channel); });
}

bool Initiator::cancel(Request& request, Status status) {
  if (request.owed == Owed::nothing) return false;
  if (request.state > State::queued)
    context_.note(*request.channel, FrameType::cancel, request.head.id, request.charge);
  fail(request, status);
  return true;
}

[[gnu::cold, gnu::noinline]] void Initiator::fail(ChannelMember& member, Status status) {
  auto& request = static_cast<Request&>(member);
  // A peer's last word says which heads it has acted on.
  const bool told = status == Status::peer_closed && request.head_written();
  const bool acted = told ? request.head.id < request.channel->delivered_below : request.head_written();
  end(request, status, acted ? Effect::possible : Effect::none);
}

void Initiator::complete(Request& request, Status status, Effect effect) {
  const Owed owed = std::exchange(request.owed, Owed::nothing);
  if (owed == Owed::nothing) return;
  // The notice may have been lost or overtaken.
  if (owed == Owed::notice_and_completion)
    status == Status::ok ? report(request, Kind::notice, status, effect) : context_.completions.unreserve();
  report(request, request.kind, status, effect);
}

void Initiator::report(const Request& request, Kind kind, Status status, Effect effect) {
  const Channel& channel = *request.channel;
  context_.completions.push(
      {.context = request.context,
       .kind = kind,
       .status = status,
       .effect = effect,
       .peer = Peer({request.host, channel.address.port},
                    request.pinned_identity != 0 ? request.pinned_identity : channel.identity),
       .tag = Tag{request.head.tag},
       .length = status == Status::ok ? extent_of(request.head) : 0,
       .last = kind != Kind::notice});
}

void Initiator::count(const Request& request, Status status) {
  base::Stats& stats = context_.stats;
  if (status != Status::ok)
    return stats.operations_failed.add(status != Status::cancelled && !request.head.probes() ? 1 : 0);
  context_.instruments.operations.record(context_.now() - request.began);
  if (request.head.type <= FrameType::read)
    (request.head.type == FrameType::read ? stats.bytes_received : stats.bytes_sent).add(request.head.length);
}

void Initiator::end(Request& request, Status status, Effect effect) {
  count(request, status);
  complete(request, status, effect);
  Channel& channel = *request.channel;
  const std::uint64_t target = status != Status::ok ? request.target : 0;
  erase(request);
  if (target != 0) targets_.end_with_request(target, status);
  fill_room(channel);
}

void Initiator::erase(Request& request) {
  Channel& channel = *request.channel;
  RequestWindow& window = channel.window_for(request.head.type);
  --window.open;
  if (request.state >= State::queued) --window.launched;
  request.state == State::fenced ? --held_ : --channel.unfenced;
  awaiting_.erase(request);
  unlist<OfChannel>(request);
  unlist<Unconfirmed>(request);
  Outbox::withdraw(request);
  request.memory.release(context_.scratch);
  request.arrived.release(channel.runs);
  if (request.deadline != nullptr) deadlines_.destroy(*request.deadline);
  if (request.frames == 0) requests_.destroy(request);
}

void Initiator::fill_room(Channel& channel) {
  for (RequestWindow* window : {&channel.sends, &channel.rma}) {
    if (!window->waiting.empty()) launch_waiting(channel, *window);
  }
  if (!channel.fenced.empty()) lift_fences(channel);
}

}  // namespace tagwire::ops
