// Writes the records of a suspended engine, and makes them again in its successor.
#include "engine/ops/handover.hpp"

#include "engine/ops/operations.hpp"

namespace tagwire::ops {
namespace {

// The successor has the same limits, so only a lack of memory leaves it without a record.
template <class T>
T& made(T* record) {
  if (record == nullptr) throw std::bad_alloc();
  return *record;
}

transport::PeerHandle take_peer(Handover& from, Context& context) {
  const transport::PeerHandle peer = context.peers.hold(from.take<AddressPair>());
  return &made(peer.get());
}

std::uint64_t serial_of(const Channel* channel) { return channel != nullptr ? channel->serial : 0; }

// The oldest is matched first, so they are made again in that order.
template <class Record, class Pool>
std::vector<Record*> in_order(Pool& pool) {
  std::vector<Record*> all;
  pool.for_each([&](Record& record) { all.push_back(&record); });
  std::ranges::sort(all, {}, [](const Record* record) { return record->order(); });
  return all;
}

}  // namespace

void Handover::put_memory(const Memory& memory) {
  put(memory.reach(), memory.is_copy());
  if (memory.is_copy()) {
    put(memory.size());
    return memory.for_each_run(0, memory.size(), [this](ConstBytes run) { put_bytes(run); });
  }
  memory.for_each_run(0, memory.size(), [this](ConstBytes run) {
    next();
    put(place_of(base::segment_of(run.data(), run.size())));
  });
  end();
}

Memory Handover::take_memory(ScratchPool& scratch) {
  const auto reach = take<Reach>();
  Memory memory;
  if (take<bool>()) {
    const ConstBytes copy = take_bytes(take<std::uint64_t>());
    memory = Memory(base::bytes_of(base::segment_of(copy.data(), copy.size())));
    require(memory.copy(scratch));
    return memory;
  }
  WorkRequest request{.work = {.flags = Work::kList, .reach = reach}};
  while (more()) {
    request.work.payload += sizeof(Range);
    request.segments().back() = request.work.buffer = address_of(take<Range>());
  }
  if (request.segments().size() <= 1) request.work.flags = 0;
  require(memory.attach(request, scratch));
  return memory;
}

void Handover::put_member(const ChannelMember& member) {
  put(listed<OfChannel>(member) ? member.channel->serial : 0, member.pinned_identity, member.pinned_key,
      member.host);
}

void Handover::take_member(ChannelMember& member, Members Channel::* list) {
  member.channel = channels.at(take<std::uint64_t>());
  take(member.pinned_identity, member.pinned_key, member.host);
  if (member.channel != nullptr) (member.channel->*list).push_back(member);
}

void Handover::reopen(Context& context, std::size_t completions, std::uint64_t user_context,
                      std::uint64_t old, std::uint64_t handle) const {
  require(context.completions.has_room(completions));
  if (completions > 0) on_operation(user_context, old, handle);
  for (; completions > 0; --completions) context.completions.reserve();
}

void Operations::save(Handover& to) {
  context_.former_keys.for_each([&](std::uint64_t identity, const PublicKey& key) {
    to.next();
    to.put(identity, key);
  });
  to.end();
  context_.for_each_channel([&](Channel& channel) {
    to.next();
    to.put(channel.entry->dial, channel.entry->latest, channel.serial, channel.identity, channel.features,
           channel.max_requests, channel.continuity, channel.next_request, channel.delivered_below,
           channel.sequencer.next(), channel.fetched_backed || channel.settled < channel.fence_mark);
    channel.outbox.for_each_note([&](const PendingFrame& note, bool held) {
      to.next();
      to.put(note.type, note.id, note.value, held);
    });
    to.end();
  });
  to.end();
  targets_.save(to);
  inbox_.save(to);
  context_.for_each_channel([&](Channel& channel) { initiator_.save(channel, to); });
  to.end();
}

void Operations::restore(Handover& from) {
  while (from.more()) {
    const auto identity = from.take<std::uint64_t>();
    context_.former_keys.note(identity, from.take<PublicKey>());
  }
  while (from.more()) {
    Channel& channel = made(context_.create(*take_peer(from, context_)));
    from.take(channel.entry->latest, channel.serial, channel.identity, channel.features, channel.max_requests,
              channel.continuity, channel.next_request, channel.delivered_below);
    channel.sequencer.go_on_from(from.take<std::uint64_t>());
    from.take(channel.fetched_backed);
    channel.holds = true;
    context_.last_serial = std::max(context_.last_serial, channel.serial);
    from.channels[channel.serial] = &channel;
    while (from.more()) {
      PendingFrame note;
      from.take(note.type, note.id, note.value);
      from.take<bool>() ? context_.hold_note(channel, note.type, note.id, note.value)
                        : context_.note(channel, note.type, note.id, note.value);
    }
  }
  targets_.restore(from);
  inbox_.restore(from);
  while (from.more()) initiator_.restore(from);
  context_.for_each_channel([&](Channel& channel) {
    if (!context_.reconnect(channel)) context_.starve(channel);
    if (!channel.continuity.suspended) initiator_.release(channel);
  });
}

void Initiator::save(Channel& channel, Handover& to) {
  for (ChannelMember& member : channel.requests) {
    auto& request = static_cast<Request&>(member);
    to.next();
    to.put_member(request);
    to.put_memory(request.memory);
    to.put_memory(Memory({request.fetched, fetches(request.head) ? extent_of(request.head) : 0}));
    to.put(request.head, request.stage, request.end, request.context, request.target, request.began,
           request.state, request.owed, request.flags, request.kind, request.fetched_reach,
           request.response_level, request.wants_prompt_ack,
           request.deadline != nullptr ? request.deadline->due : kNever,
           make_handle(Holder::initiator, requests_.handle_of(request)));
  }
}

void Initiator::restore(Handover& from) {
  Request& request = made(requests_.create());
  from.take_member(request, &Channel::requests);
  request.memory = from.take_memory(context_.scratch);
  const Memory fetched = from.take_memory(context_.scratch);
  if (fetched.size() > 0) request.fetched = fetched.first_run(0, fetched.size()).data();
  from.take(request.head, request.stage, request.end, request.context, request.target, request.began,
            request.state, request.owed, request.flags, request.kind, request.fetched_reach,
            request.response_level, request.wants_prompt_ack);
  request.owner = this;
  request.source = &request.memory;
  request.target = from.targets[request.target];
  if (const auto due = from.take<Time>(); due != kNever) set_deadline(request, due - context_.now());
  from.reopen(context_, static_cast<std::size_t>(request.owed), request.context, from.take<std::uint64_t>(),
              make_handle(Holder::initiator, requests_.handle_of(request)));

  Channel& channel = *request.channel;
  RequestWindow& window = channel.window_for(request.head.type);
  ++window.open;
  if (request.state == State::fenced) {
    ++held_;
    return channel.fenced.push_back(request);
  }
  ++window.launched;
  ++channel.unfenced;
  if (request.state != State::awaiting_ack) awaiting_.insert(request, request.head.id, channel.serial);
  if (request.state == State::flushing) flush(request);
}

void Exposures::save(Handover& to) {
  for (Exposed* const target : in_order<Exposed>(pool_)) {
    to.next();
    to.put_member(*target);
    to.put_memory(target->memory);
    to.put(target->level, target->reports, target->needs_data, target->outcome, target->spec(),
           make_handle(Holder::targets, slot_of(*target)));
  }
  to.end();
}

void Exposures::restore(Handover& from) {
  while (from.more()) {
    Exposed& target = made(pool_.create());
    from.take_member(target, &Channel::targets);
    target.memory = from.take_memory(context_.scratch);
    from.take(target.level, target.reports, target.needs_data, target.outcome);
    if (base::has_handle(target.outcome.peer.address) && target.channel != nullptr)
      target.outcome.peer.address = pack(target.channel->address);
    table_of(target).arm(target, from.take<rma::TargetSpec>());
    const auto old = from.take<std::uint64_t>();
    from.targets[old] = make_handle(Holder::targets, slot_of(target));
    from.reopen(context_, 1, target.outcome.context, old, from.targets[old]);
  }
}

// The only operations that are left wait for their targets.
void TargetService::save(Handover& to) {
  exposures_.save(to);
  exposures_.targets().for_each_waiter([&](const rma::Waiter& waiter) {
    const auto& access = static_cast<const Access&>(waiter);
    to.next();
    to.put(access.channel->serial, access.request, access.payload().size());
    to.put_bytes(access.payload());
  });
  to.end();
}

void TargetService::restore(Handover& from) {
  exposures_.restore(from);
  while (from.more()) {
    Channel& channel = *from.channels.at(from.take<std::uint64_t>());
    wire::Frame frame{from.take<wire::Head>()};
    frame.payload = from.take_bytes(from.take<std::size_t>());
    park(channel, frame);
  }
}

// No message is on its way, so each receive waits for one.
void Inbox::save(Handover& to) {
  for (Receive* const receive : in_order<Receive>(receives_)) {
    to.next();
    to.put_memory(receive->memory);
    to.put(receive->context, receive->offset, receive->peer, receive->tag, receive->untagged, receive->many,
           receive->min_free, receive->pattern(), receives_.operation_of(*receive).handle(),
           receive->from != nullptr);
    if (receive->from) to.put(receive->from->dial);
    to.put_member(*receive);
  }
  to.end();

  to.put(claim_salt_);
  std::unordered_map<const Held*, std::uint64_t> old_ids;
  for (const auto& [id, handle] : old_claims_) old_ids[find_claimed(id)] = id;
  std::unordered_map<const Sender*, std::size_t> senders;
  const auto save_one = [&](matching::Unexpected& unexpected) {
    auto& held = static_cast<Held&>(unexpected);
    const Sender& sender = *held.sender;
    const auto [place, first] = senders.emplace(&sender, senders.size());
    to.next();
    to.put(place->second);
    if (first)
      to.put(sender.entry->dial, sender.peer.identity(), sender.key_hash, sender.key,
             serial_of(sender.channel));
    to.put(head_of(held), held.compact, held.claimed, old_ids.emplace(&held, id_of(held)).first->second);
    const auto put_run = [&](std::size_t /*offset*/, ConstBytes run) { to.put_bytes(run); };
    if (held.compact) return static_cast<WholeMessage&>(held).visit(put_run);
    auto& message = static_cast<Incoming&>(held);
    to.put_member(message);
    to.put(message.expected, message.charge, message.bare, message.flowing, message.owes_result,
           message.failure, message.whole());
    if (message.whole()) message.copy.visit(0, message.expected, put_run);
  };
  tagged_.for_each_held(save_one);
  untagged_.for_each_held(save_one);
  const auto save_claimed = [&](Held& held) { held.claimed ? save_one(held) : void(); };
  whole_.for_each(save_claimed);
  messages_.for_each(save_claimed);
  to.end();
}

void Inbox::restore(Handover& from) {
  while (from.more()) {
    Receive& receive = made(receives_.create());
    receive.memory = from.take_memory(context_.scratch);
    matching::Pattern pattern;
    from.take(receive.context, receive.offset, receive.peer, receive.tag, receive.untagged, receive.many,
              receive.min_free, pattern);
    from.reopen(context_, 1, receive.context, from.take<std::uint64_t>(),
                receives_.operation_of(receive).handle());
    if (from.take<bool>()) receive.from = take_peer(from, context_);
    from.take_member(receive, &Channel::receives);
    pattern.source = source_of(receive.from.get());
    matcher(receive.untagged).wait(receive, pattern);
  }

  claim_salt_ = from.take<std::uint64_t>() + kSaltStep;
  std::vector<Sender*> senders;
  while (from.more()) {
    const auto index = from.take<std::size_t>();
    if (index == senders.size()) senders.push_back(&restore_sender(from));
    restore_message(from, *senders.at(index));
  }
}

Sender& Inbox::restore_sender(Handover& from) {
  Sender& sender = made(senders_.create());
  sender.entry = take_peer(from, context_);
  sender.peer = Peer(sender.entry->name, from.take<std::uint64_t>());
  from.take(sender.key_hash, sender.key);
  sender.channel = from.channels.at(from.take<std::uint64_t>());
  sender.users = sender.channel != nullptr ? 1 : 0;
  if (sender.channel != nullptr) sender.channel->sender = &sender;
  return sender;
}

void Inbox::restore_message(Handover& from, Sender& sender) {
  wire::Frame frame{from.take<wire::Head>()};
  const auto compact = from.take<bool>();
  const auto claimed = from.take<bool>();
  const auto id = from.take<std::uint64_t>();
  const auto enter = [&](Held& held, Channel* payer, std::uint64_t charge) {
    held.sender = &sender;
    ++sender.users;
    held.claimed = claimed;
    budget_.take_over(payer != nullptr ? &payer->credit : nullptr, charge);
    const bool untagged = frame.has(wire::kUntagged);
    matcher(untagged).hold(held, {untagged ? 0 : frame.tag, source_of(sender.entry.get())});
    if (!claimed) return;
    matcher(untagged).discard(held);
    old_claims_[id] = id_of(held);
  };
  if (compact) {
    frame.payload = from.take_bytes(frame.length);
    return enter(made(whole_.create(frame, arena_)), sender.channel, charge_for(frame.length));
  }

  Incoming& message = made(messages_.create());
  message.head = static_cast<const wire::Head&>(frame);
  from.take_member(message, &Channel::messages);
  from.take(message.expected, message.charge, message.bare, message.flowing, message.owes_result,
            message.failure);
  if (from.take<bool>()) {
    Handover::require(message.copy.allocate(message.expected, arena_));
    message.copy.write(0, from.take_bytes(message.expected));
    message.arrived.fill(message.expected);
  }
  headers_ += message.bare ? 1 : 0;
  if (Channel* const channel = message.channel) {
    channel->held_headers += message.bare ? 1 : 0;
    by_id_.insert(message, frame.id, channel->serial);
  }
  enter(message, message.channel, message.charge);
}

}  // namespace tagwire::ops
