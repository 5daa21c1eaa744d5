// Posts receives, and takes each arriving message through matching, buffering or pulling to its completion.
#include "engine/ops/inbox.hpp"

namespace tagwire::ops {
namespace {

using wire::Code;

constexpr std::size_t kBytesPerStep = 64;

matching::Envelope envelope_of(const wire::Head& head, const Channel& from) {
  return {head.has(wire::kUntagged) ? 0 : head.tag, source_of(from.entry.get())};
}

// Receives are directed at a peer and not at its session, so one can be posted before its sender has
// connected.
matching::Pattern pattern_of(const Work& work, const transport::PeerEntry* from) {
  const bool tagged = !work.has(Work::kNoTag);
  return {tagged ? work.name : 0, tagged ? work.offset : 0, source_of(from)};
}

// A held message holds its peer's entry. Searching all the same could take long, as `prepare` has not helped.
bool may_find_any(const Receive& receive) { return !receive.from || receive.from->holds > 1; }

}  // namespace

std::optional<matching::Pattern> Inbox::search_of(const WorkRequest& request) const {
  const bool any = is_any(request.work.peer());
  const transport::PeerEntry* const from = any ? nullptr : context_.find_peer(request);
  return any || from != nullptr ? std::optional(pattern_of(request.work, from)) : std::nullopt;
}

// Drops what does not fit.
inline void Inbox::put(const Memory& memory, std::uint64_t offset, ConstBytes bytes) {
  if (offset < memory.size())
    context_.put(memory, offset, bytes.first(std::min(bytes.size(), memory.size() - offset)));
}

Inbox::Inbox(Context& context, CreditBudget& budget)
    : context_(context),
      budget_(budget),
      by_id_(context.limits.inbound, context.hash_seed),
      arena_(context.limits.unexpected_bytes / Block::kSize),
      receives_(context),
      messages_(context.limits.messages()),
      whole_((context.limits.unexpected_bytes / wire::kMessageCharge) + 1),
      senders_(messages_.available() + context.limits.channels()),
      tagged_(context.limits.operations, context.limits.inbound, context.hash_seed, context.throttle.steps),
      untagged_(context.limits.operations, context.limits.inbound, context.hash_seed,
                context.throttle.steps) {}

[[gnu::flatten, gnu::noinline]] Operation Inbox::receive(const WorkRequest& request) {
  Receive* receive = receives_.accept(request);
  if (receive == nullptr) return Status::try_again;
  const Operation operation = receives_.operation_of(*receive);
  const matching::Pattern pattern = pattern_of(request.work, receive->from.get());
  matching::Matcher& queues = matcher(receive->untagged);
  if (!may_find_any(*receive)) [[unlikely]] {
    queues.wait(*receive, pattern);
  } else if (matching::Unexpected* message = queues.post(*receive, pattern, sent_by(*receive))) {
    take(static_cast<Held&>(*message), *receive);
    return operation;
  }
  pin(*receive, request);
  return operation;
}

[[gnu::noinline]] Operation Inbox::receive_many(const WorkRequest& request) {
  Receive* whole = receives_.accept(request);
  if (whole == nullptr) return Status::try_again;
  whole->many = true;
  whole->min_free = request.work.value;
  const Operation operation = receives_.operation_of(*whole);

  const matching::Pattern pattern = pattern_of(request.work, whole->from.get());
  matching::Matcher& queues = matcher(whole->untagged);
  while (auto* message =
             may_find_any(*whole) ? static_cast<Held*>(queues.peek(pattern, sent_by(*whole))) : nullptr) {
    Receive* part = receives_.carve(*whole, head_of(*message).length);
    if (part != nullptr) {
      queues.discard(*message);
      take(*message, *part);
    }
    if (part != nullptr && !Receives::full(*whole)) continue;
    receives_.seal(*whole, Status::ok);
    return operation;
  }
  queues.wait(*whole, pattern);
  pin(*whole, request);
  return operation;
}

// A receive that names one incarnation or one key ends with its session.
void Inbox::pin(Receive& receive, const WorkRequest& request) {
  if ((request.work.identity | receive.pinned_key) == 0 || !receive.from) return;
  Channel* channel = context_.reach(request);
  if (channel == nullptr) {
    fail_receive(receive, Status::overloaded);
  } else if (const Status status = context_.join(*channel, channel->receives, receive, request);
             status != Status::ok) {
    fail_receive(receive, status);
  }
}

Receive* Inbox::take_receive(const wire::Head& head, const Channel& from) {
  matching::Matcher& queues = matcher(head.has(wire::kUntagged));
  while (auto* receive = static_cast<Receive*>(queues.receive_for(envelope_of(head, from)))) {
    if (!receive->many) {
      queues.cancel(*receive);
      return receive;
    }
    Receive* part = receives_.carve(*receive, head.length);
    if (part == nullptr || Receives::full(*receive)) {
      queues.cancel(*receive);
      receives_.seal(*receive, Status::ok);
    }
    if (part != nullptr) return part;
  }
  return nullptr;
}

void Inbox::prepare(const WorkRequest& request) {
  if (const auto pattern = search_of(request))
    matcher(request.work.has(Work::kNoTag)).prepare(*pattern, Throttle::kStepsPerTurn);
}

bool Inbox::prepare(const wire::Head& head, const Channel& from) {
  return matcher(head.has(wire::kUntagged)).prepare_arrival(envelope_of(head, from), Throttle::kStepsPerTurn);
}

bool Inbox::peek(const WorkRequest& question, base::Answer& answer) {
  const bool claim = question.work.verb == Verb::claim;
  const auto pattern = search_of(question);
  if (!pattern) return false;
  const auto wanted = sent_by(question.work.identity, context_.key_of(question));
  auto* message =
      static_cast<Held*>(claim ? tagged_.claim(*pattern, wanted) : tagged_.peek(*pattern, wanted));
  if (message == nullptr) return false;
  message->claimed = claim;
  keep_key_of(*message->sender);
  const wire::Head head = head_of(*message);
  const AddressPair& dial = message->sender->entry->dial;
  answer.sender = std::bit_cast<decltype(answer.sender)>(base::Host{dial.remote.ip, dial.local});
  answer.message.set(base::to_c({.peer = message->sender->peer,
                                 .tag = Tag{head.tag},
                                 .length = head.length,
                                 .offset = claim ? id_of(*message) : 0,
                                 .immediate = head.optional_immediate()}));
  return true;
}

wire::Head Inbox::head_of(const Held& held) {
  return held.compact ? static_cast<const WholeMessage&>(held).head()
                      : static_cast<const Incoming&>(held).head;
}

// A pool's handles are odd, so those of the second pool are made even.
std::uint64_t Inbox::id_of(Held& held) const {
  return claim_salt_ ^ (held.compact ? whole_.handle_of(static_cast<WholeMessage&>(held)) + 1
                                     : messages_.handle_of(static_cast<Incoming&>(held)));
}

Held* Inbox::find_claimed(std::uint64_t id) const {
  const auto old = old_claims_.find(id);
  const std::uint64_t handle = claim_salt_ ^ (old != old_claims_.end() ? old->second : id);
  Held* message = handle % 2 == 1 ? static_cast<Held*>(messages_.find(handle)) : whole_.find(handle - 1);
  return message != nullptr && message->claimed ? message : nullptr;
}

[[gnu::noinline]] Operation Inbox::receive_claimed(const WorkRequest& request) {
  Held* message = find_claimed(request.work.name);
  if (message == nullptr) return Status::invalid_argument;
  Receive* receive = receives_.accept(request);
  if (receive == nullptr) return Status::try_again;
  const Operation operation = receives_.operation_of(*receive);
  message->claimed = false;
  take(*message, *receive);
  return operation;
}

bool Inbox::discard(std::uint64_t handle) {
  Held* held = find_claimed(handle);
  if (held == nullptr) return false;
  if (held->compact) {
    erase(static_cast<WholeMessage&>(*held));
  } else {
    answer(static_cast<Incoming&>(*held), Code::declined);
    erase(static_cast<Incoming&>(*held));
  }
  return true;
}

Verdict Inbox::on_send(Channel& channel, const wire::Frame& frame) {
  if (frame.level() == Level::persistent) return Verdict::violation;
  const bool eager = !frame.has(wire::kHeaderOnly);
  if (eager &&
      (frame.length > Limits::kMaxEager || !CreditBudget::spend(channel.credit, charge_for(frame.length)))) {
    return Verdict::violation;
  }
  Receive* receive = take_receive(frame, channel);

  const bool whole = eager && frame.payload.size() == frame.length;
  if (receive != nullptr && whole) {
    put(receive->memory, 0, frame.payload);
    budget_.release(&channel.credit, charge_for(frame.length));
    if (frame.level() == Level::visible)
      context_.note_placed(channel, receive->memory, wire::FrameType::result, frame.id);
    receives_.deliver(*receive, frame, channel.peer());
    return Verdict::accepted;
  }
  if (whole && frame.level() != Level::visible) {
    hold_whole(channel, frame);
    return Verdict::accepted;
  }
  // Twice the peer's limit, because it counts a send as over once it has cancelled it.
  if (receive == nullptr && !eager &&
      (headers_ >= context_.limits.inbound || channel.held_headers >= 2 * Limits::kMaxRequests)) {
    context_.stats.operations_refused.add();
    context_.result(channel, frame.id, Code::overloaded);
    return Verdict::accepted;
  }

  Incoming& message = record(channel, frame);
  if (receive != nullptr) {
    match(message, *receive);
  } else {
    hold(message);
  }
  return eager ? place(message, 0, frame.payload) : Verdict::accepted;
}

Sender* Inbox::share_sender(Channel& channel) {
  if (channel.sender == nullptr)
    channel.sender = senders_.create(Sender{channel.peer(), channel.entry, channel.session->remote().key_hash,
                                            &channel, channel.session->remote().public_key});
  ++channel.sender->users;
  return channel.sender;
}

// The program is about to hear of one of its messages, which may have waited for long.
void Inbox::keep_key_of(Sender& sender) {
  if (sender.channel == nullptr)
    context_.former_keys.renew(sender.peer.identity(), sender.key, sender.key_noted_at);
}

void Inbox::release_sender(Sender& sender) {
  if (--sender.users == 0) senders_.destroy(sender);
}

void Inbox::forget_sender(Channel& channel) {
  if (Sender* const sender = std::exchange(channel.sender, nullptr)) {
    sender->channel = nullptr;
    release_sender(*sender);
  }
}

// Its charge pays for the record and the blocks, so there is room.
[[gnu::noinline]] void Inbox::hold_whole(Channel& channel, const wire::Frame& frame) {
  WholeMessage& message = *whole_.create(frame, arena_);
  message.sender = share_sender(channel);
  matcher(frame.has(wire::kUntagged)).hold(message, envelope_of(frame, channel));
}

// The message has left the matcher.
[[gnu::noinline]] void Inbox::take(Held& held, Receive& receive) {
  keep_key_of(*held.sender);
  if (!held.compact) return match(static_cast<Incoming&>(held), receive);
  auto& message = static_cast<WholeMessage&>(held);
  context_.throttle.steps += message.length / kBytesPerStep;
  message.visit([&](std::size_t at, Bytes run) { put(receive.memory, at, run); });
  receives_.deliver(receive, message.head(), message.sender->peer);
  erase(message);
}

void Inbox::erase(WholeMessage& message) {
  Channel* const channel = message.sender->channel;
  budget_.release(channel != nullptr ? &channel->credit : nullptr, charge_for(message.length));
  message.release(arena_);
  release_sender(*message.sender);
  whole_.destroy(message);
}

Incoming& Inbox::record(Channel& channel, const wire::Frame& frame) {
  Incoming& message = *messages_.create();
  message.head = static_cast<const wire::Head&>(frame);
  message.sender = share_sender(channel);
  message.flowing = !frame.has(wire::kHeaderOnly);
  message.owes_result = !message.flowing || frame.level() == Level::visible;
  if (message.flowing) {
    message.expected = frame.length;
    message.charge = charge_for(frame.length);
  } else {
    message.bare = true;
    ++headers_;
    ++channel.held_headers;
    if (frame.length <= Limits::kMaxEager) CreditBudget::grow(channel.credit);
  }
  context_.adopt(channel, channel.messages, message);
  by_id_.insert(message, frame.id, channel.serial);
  return message;
}

[[gnu::noinline]] void Inbox::hold(Incoming& message) {
  const std::uint64_t length = message.head.length;
  matcher(message.head.has(wire::kUntagged)).hold(message, envelope_of(message.head, *message.channel));
  if (message.flowing || length > Limits::kMaxEager ||
      !budget_.borrow(message.channel->credit, charge_for(length)))
    return;
  message.charge = charge_for(length);
  // Its sender will count it as over and send another, so the limit on headers must let go of it too.
  forget_header(message);
  pull(message, length);
  settle(message);
}

void Inbox::pull(Incoming& message, std::uint64_t length) {
  message.flowing = true;
  message.expected = length;
  if (length > 0) context_.note(*message.channel, wire::FrameType::pull, message.head.id, length);
}

[[gnu::noinline]] void Inbox::match(Incoming& message, Receive& receive) {
  unlist<OfChannel>(receive);
  receive.peer = receive.name_for(message.sender->peer);
  receive.tag = Tag{message.head.tag};
  receive.message = &message;
  message.receive = &receive;
  ++transfers_;
  if (message.failure != Status::ok) return abandon(message, message.failure);

  message.arrived.for_each([&](std::uint64_t offset, std::uint64_t size) {
    context_.throttle.steps += size / kBytesPerStep;
    message.copy.visit(offset, size, [&](std::size_t at, Bytes run) { put(receive.memory, at, run); });
  });
  free_copy(message);
  if (!message.flowing) pull(message, std::min(message.head.length, receive.memory.size()));
  settle(message);
}

std::optional<Verdict> Inbox::on_data(Channel& channel, const wire::Frame& frame) {
  Incoming* message = by_id_.find(frame.id, channel.serial);
  if (message == nullptr) return std::nullopt;
  if (!message->flowing || !within(frame, message->expected)) return Verdict::violation;
  return place(*message, frame.value, frame.payload);
}

[[gnu::noinline]] Verdict Inbox::place(Incoming& message, std::uint64_t offset, ConstBytes payload) {
  if (!message.arrived.add(offset, payload.size(), message.channel->runs)) return Verdict::no_room;
  if (message.receive != nullptr) {
    put(message.receive->memory, offset, payload);
  } else {
    // A charge covers the blocks of its message, so this finds room.
    [[maybe_unused]] const bool has_blocks =
        !message.copy.empty() || message.copy.allocate(message.head.length, arena_);
    assert(has_blocks);
    message.copy.write(offset, payload);
  }
  settle(message);
  return Verdict::accepted;
}

// Tells whoever waits, if the message is all here. Its record may then be gone.
void Inbox::settle(Incoming& message) {
  if (!message.whole()) return;
  if (message.receive != nullptr || message.head.level() != Level::visible) answer(message, Code::ok);
  if (message.receive != nullptr) {
    receives_.deliver(*message.receive, message.head, message.sender->peer);
    erase(message);
  } else if (!message.owes_result && !message.claimed) {
    shrink(message);
  }
}

// Moves it and its charge to the smaller record. A claimed one cannot move, since a handle names its record.
[[gnu::noinline]] void Inbox::shrink(Incoming& message) {
  WholeMessage& smaller = *whole_.create(message.head, message.copy);
  smaller.sender = share_sender(*message.channel);
  matcher(message.head.has(wire::kUntagged)).replace(message, smaller);
  message.charge = 0;
  erase(message);
}

void Inbox::answer(Incoming& message, Code code) {
  if (!std::exchange(message.owes_result, false) || message.channel == nullptr) return;
  if (code != Code::ok || message.head.level() != Level::visible)
    return context_.result(*message.channel, message.head.id, code);
  context_.note_placed(*message.channel, message.receive->memory, wire::FrameType::result, message.head.id);
}

[[gnu::cold, gnu::noinline]] void Inbox::on_cancel(Channel& channel, std::uint64_t id) {
  Incoming* message = by_id_.find(id, channel.serial);
  if (message == nullptr) return;
  message->owes_result = false;
  if (!message->whole()) orphan(*message, Status::aborted);
}

void Inbox::orphan(ChannelMember& member, Status status) {
  auto& message = static_cast<Incoming&>(member);
  Channel& channel = *std::exchange(message.channel, nullptr);
  CreditBudget::disown(channel.credit, message.charge);
  message.arrived.release(channel.runs);
  if (message.bare) --channel.held_headers;
  unlist<OfChannel>(message);
  by_id_.erase(message);
  if (!message.whole()) abandon(message, status);
}

// The rest of the message will not come.
[[gnu::cold, gnu::noinline]] void Inbox::abandon(Incoming& message, Status status) {
  if (message.claimed) {
    message.failure = status;
    return;
  }
  if (message.receive != nullptr) receives_.fail(*message.receive, status, Effect::possible);
  erase(message);
}

void Inbox::free_copy(Incoming& message) {
  message.copy.release(arena_);
  budget_.release(message.channel != nullptr ? &message.channel->credit : nullptr,
                  std::exchange(message.charge, 0));
}

void Inbox::forget_header(Incoming& message) {
  if (!std::exchange(message.bare, false)) return;
  --headers_;
  if (message.channel != nullptr) --message.channel->held_headers;
}

void Inbox::erase(Incoming& message) {
  if (message.receive != nullptr) --transfers_;
  forget_header(message);
  matcher(message.head.has(wire::kUntagged)).discard(message);
  by_id_.erase(message);
  free_copy(message);
  if (message.channel != nullptr) message.arrived.release(message.channel->runs);
  release_sender(*message.sender);
  messages_.destroy(message);
}

bool Inbox::cancel(std::uint64_t slot) {
  Receive* receive = receives_.find(slot);
  return receive != nullptr && receive->whole == nullptr && cancel(*receive, /*force=*/false);
}

void Inbox::cancel_all() {
  receives_.for_each([this](Receive& receive) {
    if (receive.whole == nullptr) cancel(receive, /*force=*/true);
  });
}

bool Inbox::cancel(Receive& receive, bool force) {
  if (Incoming* message = receive.message) {
    // The sender of an eager message may be told that it arrived, so once matched it has to.
    if (!message->owes_result && !force) return false;
    answer(*message, Code::aborted);
    abandon(*message, Status::cancelled);
    return true;
  }
  // So that it outlives its parts.
  receive.sealed = false;
  for (auto next = receive.parts.begin(); next != receive.parts.end();) cancel(*next++, force);
  const bool stopped = receive.parts.empty();
  fail_receive(receive, Status::cancelled);
  return stopped;
}

[[gnu::cold, gnu::noinline]] void Inbox::fail_receive(ChannelMember& member, Status status) {
  auto& receive = static_cast<Receive&>(member);
  matcher(receive.untagged).cancel(receive);
  receive.many ? receives_.seal(receive, status) : receives_.fail(receive, status, Effect::none);
}

}  // namespace tagwire::ops
