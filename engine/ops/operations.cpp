// Dispatches arriving frames, and moves or fails a channel's work when its session starts or ends.
#include "engine/ops/operations.hpp"

namespace tagwire::ops {
namespace {

using wire::FrameType;

// A peer that keeps sending requests without acknowledging their results is held back at this many.
constexpr std::size_t kMaxNotes = std::size_t{4} * Limits::kMaxRequests;
constexpr std::size_t kStepsPerReplay = 16;
// How often a pause that has a reason is looked at.
constexpr Duration kPauseCheck = std::chrono::milliseconds(10);

// Prepares the queue for those heads among the frames that `wanted` picks.
template <class Wanted>
[[gnu::noinline]] void prefetch(const matching::PostedQueue& queue, matching::Source source,
                                ConstBytes frames, Wanted wanted) {
  std::array<std::uint64_t, matching::KeyedQueues::kMaxPrefetch> tags;
  std::size_t count = 0;
  const auto add = [&](const wire::Head& head) {
    if (wanted(head)) tags[count++] = head.tag;
    return count < tags.size();
  };
  for (wire::Frame frame; count < tags.size() && wire::read_frame(frames, frame);) {
    if (wire::is_head(frame.type)) add(frame);
    if (wire::is_row(frame.type)) wire::for_each_in_row(frame, wire::head_in(frame.type), add);
  }
  queue.prefetch(std::span(tags).first(count), source);
}

}  // namespace

Operations::Operations(const Limits& limits, const crypto::Entropy& entropy,
                       const rma::PersistentMappings* mappings, transport::Transport& transport,
                       transport::PeerTable& peers, base::Stats& stats, base::Instruments& instruments)
    : transport_(transport),
      context_(limits, entropy, mappings, transport, peers, stats, instruments),
      budget_(limits.unexpected_bytes),
      early_(limits.early_bytes()),
      initiator_(context_, targets_),
      inbox_(context_, budget_),
      targets_(context_) {}

Operations::~Operations() {
  context_.for_each_channel([this](Channel& channel) { channel.sequencer.drop_early(early_); });
}

void Operations::on_answer(std::uint64_t ticket, bool succeeded, ConstBytes fetched) {
  holder_of(ticket) == Holder::initiator ? initiator_.on_flushed(slot_of(ticket), succeeded)
                                         : targets_.on_answer(slot_of(ticket), succeeded, fetched);
}

void Operations::on_settled(std::uint64_t ticket, Mark mark) {
  Channel* const channel = context_.channel_in(slot_of(ticket));
  if (channel == nullptr) return;
  channel->settled = mark;
  if (channel->outbox.release_notes(mark, context_.frames)) context_.wake(*channel, Session::Urge::can_wait);
  if (!channel->fenced.empty()) initiator_.lift_fences(*channel);
  if (channel->outbox.has_transfers()) context_.wake(*channel);
}

// The peer loses its session, as it would with an inline program that had stopped for this long.
void Operations::on_timeout(std::uint64_t ticket) {
  const Holder holder = holder_of(ticket);
  Channel* const channel = holder == Holder::initiator  ? initiator_.channel_of(slot_of(ticket))
                           : holder == Holder::accesses ? targets_.channel_of(slot_of(ticket))
                                                        : context_.channel_in(slot_of(ticket));
  if (channel != nullptr) context_.starve(*channel);
}

void Operations::run_timers() {
  context_.due = kNever;
  context_.wake_by(initiator_.expire());
  Throttle& throttle = context_.throttle;
  throttle.set(Throttle::Reason::memory_scarce, base::Pages::scarce());
  // Work that the caller posted may have been held up too, and must go before the peers' requests.
  if (throttle.out_of_steps()) {
    throttle.steps = 0;
  } else {
    resume();
  }
  if (!paused_.empty() && !throttle.has(Throttle::Reason::draining) &&
      context_.now() >= after(paused_since_, context_.limits.peer_timeout)) {
    for (Channel& channel : paused_) context_.starve(channel);
  }
  while (!context_.starved.empty()) {
    Channel& channel = context_.starved.front();
    channel.session != nullptr
        ? transport_.close(*channel.session, Status::overloaded, wire::Code::overloaded)
        : end(channel, Status::overloaded);
  }
  if (!paused_.empty())
    context_.wake_by(context_.now() +
                     (throttle.paused() && !throttle.out_of_steps() ? kPauseCheck : Duration()));
}

bool Operations::uses(ConstBytes bytes) {
  bool any = false;
  const auto look = [&](const Memory& memory) {
    memory.for_each_run(0, memory.size(), [&](ConstBytes run) {
      any |= run.data() < bytes.data() + bytes.size() && bytes.data() < run.data() + run.size();
    });
  };
  initiator_.for_each_buffer(look);
  inbox_.for_each_buffer(look);
  targets_.exposures().for_each([&](const Exposed& target) { look(target.memory); });
  return any;
}

bool Operations::cancel(std::uint64_t handle) {
  const std::uint64_t slot = slot_of(handle);
  switch (holder_of(handle)) {
    case Holder::initiator: return initiator_.cancel(slot);
    case Holder::inbox: return inbox_.cancel(slot);
    case Holder::targets: return targets_.revoke(slot);
    default: return false;
  }
}

void Operations::cancel_all() {
  initiator_.cancel_all();
  inbox_.cancel_all();
  targets_.revoke_all();
}

void Operations::drop_unconnected(Status status) {
  context_.for_each_channel([&](Channel& channel) {
    if (channel.session == nullptr) end(channel, status);
  });
}

void Operations::on_established(Session& session) {
  const transport::Remote& remote = session.remote();
  if (Channel* old = channel_of(*remote.peer); old != nullptr && old->continuity.suspended) {
    if (old->identity != remote.identity || !session.agreed(wire::kRestarts))
      end(*old, old->identity != remote.identity ? Status::peer_restarted : Status::peer_lost);
  }
  Channel* waiting = channel_of(*remote.peer);
  Channel& channel = waiting != nullptr ? *waiting : *context_.create(*remote.peer);
  session.attachment = &channel;
  channel.session = &session;
  channel.identity = remote.identity;
  channel.max_requests = remote.parameters.max_requests;
  channel.max_eager = remote.parameters.max_eager;
  channel.features = remote.parameters.features;
  budget_.open(channel.credit);
  session.watch();
  channel.continuity.announced = channel.continuity.unacknowledged = false;
  note_token(channel);
  if (channel.continuity.suspended) send_resume(channel);
  fail_members(channel, [&](const ChannelMember& member) {
    return mismatch(session, member.pinned_key, member.pinned_identity);
  });
  initiator_.on_features(channel);
}

void Operations::on_connect_failed(transport::PeerEntry& peer, Status status) {
  Channel* channel = channel_of(peer);
  if (channel != nullptr && channel->session == nullptr) end(*channel, status);
}

Channel& Operations::detach(Session& session) {
  Channel& channel = channel_of(session);
  session.attachment = nullptr;
  context_.former_keys.note(channel.identity, session.remote().public_key);
  return channel;
}

void Operations::on_ended(Session& session, Status status) {
  Channel& channel = detach(session);
  if (status != Status::ok || !carry_over(channel))
    end(channel, status == Status::ok ? Status::peer_lost : status);
}

// The peer found the session idle while work was on its way to it. That work waits for a new one.
bool Operations::carry_over(Channel& channel) {
  if ((channel.requests.empty() && channel.receives.empty() && channel.targets.empty()) ||
      channel.continuity.suspended || !channel.accesses.empty() || channel.outbox.holds_notes() ||
      listed<Channel>(channel) || !Initiator::can_restart(channel) || !context_.reconnect(channel)) {
    return false;
  }
  channel.session = nullptr;
  while (!channel.messages.empty()) inbox_.orphan(channel.messages.front(), Status::peer_lost);
  for (Members* members : {&channel.targets, &channel.requests}) {
    for (ChannelMember& member : *members) member.pinned_identity = channel.identity;
  }
  channel.continuity = {};
  initiator_.rewind(channel);
  forget_session(channel);
  initiator_.resume(channel, 0);
  return true;
}

void Operations::forget_session(Channel& channel) {
  channel.outbox.clear(context_.frames);
  channel.sequencer.drop_early(early_);
  channel.sequencer.go_on_from(0);
  inbox_.forget_sender(channel);
  unlist<Paused>(channel);
  budget_.close(std::exchange(channel.credit, {}));
}

void Operations::fail_members(Channel& channel, const std::function<Status(const ChannelMember&)>& judge) {
  const auto for_each = [&](Members& members, auto fail) {
    for (auto next = members.begin(); next != members.end();) {
      ChannelMember& member = *next++;
      if (const Status status = judge(member); status != Status::ok) fail(member, status);
    }
  };
  for_each(channel.requests, [&](ChannelMember& member, Status status) { initiator_.fail(member, status); });
  for_each(channel.messages, [&](ChannelMember& member, Status status) { inbox_.orphan(member, status); });
  for_each(channel.receives,
           [&](ChannelMember& member, Status status) { inbox_.fail_receive(member, status); });
  for_each(channel.targets,
           [&](ChannelMember& member, Status status) { targets_.fail_target(member, status); });
  for_each(channel.accesses, [&](ChannelMember& member, Status /*status*/) { targets_.fail_access(member); });
}

void Operations::end(Channel& channel, Status status) {
  channel.ending = true;
  // `peer_closed` stands for a last word on what the peer has acted on, which only the first session had.
  if (channel.continuity.suspended && (status == Status::unreachable || status == Status::peer_closed))
    status = channel.continuity.if_gone;
  fail_members(channel, [status](const ChannelMember&) { return status; });
  forget_session(channel);
  context_.destroy(channel);
}

void Operations::look_ahead(Session& session, ConstBytes frames) {
  const Channel& channel = channel_of(session);
  const Exposures& exposures = targets_.exposures();
  if (const matching::PostedQueue& queue = inbox_.tagged(); queue.crowded())
    prefetch(queue, source_of(channel.entry.get()), frames,
             [](const wire::Head& head) { return head.type == FrameType::send; });
  if (const matching::PostedQueue& queue = exposures.targets().armed(); queue.crowded())
    prefetch(queue, id_of(channel), frames,
             [](const wire::Head& head) { return head.type != FrameType::send && !head.keyed(); });
  if (const matching::PostedQueue& queue = exposures.regions().armed(); queue.crowded())
    prefetch(queue, id_of(channel), frames, [](const wire::Head& head) { return head.keyed(); });
}

[[gnu::flatten]] Verdict Operations::on_frame(Session& session, const wire::Frame& frame) {
  Channel& channel = channel_of(session);
  if (channel.continuity.suspended) [[unlikely]]
    return while_suspended(channel, frame);
  switch (frame.type) {
    case FrameType::resume:
      if (!session.agreed(wire::kRestarts)) return Verdict::violation;
      if (!channel.continuity.announced) send_resume(channel);
      return Verdict::accepted;
    case FrameType::progress: return initiator_.on_progress(channel, frame);
    case FrameType::response:
      if (context_.throttle.has(Throttle::Reason::backing_behind)) return Verdict::no_room;
      return initiator_.on_response(channel, frame);
    case FrameType::result: return initiator_.on_result(channel, frame);
    case FrameType::pull: return initiator_.on_pull(channel, frame);
    case FrameType::hold: return initiator_.on_hold(channel, frame);
    case FrameType::visible: return initiator_.on_visible(channel, frame);
    case FrameType::done: return targets_.on_done(channel, frame);
    case FrameType::send_row:
    case FrameType::write_row:
    case FrameType::read_row:
      return session.agreed(wire::kRows) ? on_row(channel, frame) : Verdict::violation;
    default: return sequence(channel, frame);
  }
}

[[gnu::noinline, gnu::flatten]] Verdict Operations::on_row(Channel& channel, const wire::Frame& row) {
  Verdict worst = Verdict::accepted;
  const auto take = [&](const wire::Frame& head) {
    const Verdict verdict = sequence(channel, head);
    if (verdict != Verdict::accepted) worst = verdict;
    return verdict != Verdict::violation;
  };
  const bool sound = row.type == FrameType::send_row
                         ? wire::for_each_in_row(row, FrameType::send, take)
                         : wire::for_each_in_row(row, wire::head_in(row.type), take);
  return sound ? worst : Verdict::violation;
}

Verdict Operations::sequence(Channel& channel, const wire::Frame& frame) {
  if (channel.sequencer.is_early(frame) || context_.throttle.paused() || inbox_.walks()) [[unlikely]] {
    if (const auto verdict = hold_back(channel, frame)) return *verdict;
  }
  const Verdict verdict = serve(channel, frame);
  return channel.sequencer.holds_frames() && verdict == Verdict::accepted ? replay_kept(channel) : verdict;
}

// Gives nothing for a frame that can be served now.
[[gnu::noinline]] std::optional<Verdict> Operations::hold_back(Channel& channel, const wire::Frame& frame) {
  if (frame.id < channel.sequencer.next()) {
    // This cannot be kept for later, since its sender would take the acknowledgement for its arrival.
    if (context_.throttle.has(Throttle::Reason::backing_behind)) return Verdict::no_room;
  } else if (context_.throttle.has(Throttle::Reason::draining) && channel.session->agreed(wire::kRestarts)) {
    // The peer will send it to this engine's successor.
    return Verdict::accepted;
  } else if (channel.sequencer.is_early(frame) || context_.throttle.paused() ||
             waits_to_match(channel, frame)) {
    return defer(channel, frame);
  }
  return std::nullopt;
}

// The matcher keeps its place in one walk, so the first of the paused channels has it to itself.
[[gnu::noinline]] bool Operations::waits_to_match(const Channel& channel, const wire::Frame& frame) {
  if (frame.type != FrameType::send || frame.id != channel.sequencer.next()) return false;
  return (!paused_.empty() && &paused_.front() != &channel) || !inbox_.prepare(frame, channel);
}

[[gnu::noinline]] Verdict Operations::defer(Channel& channel, const wire::Frame& frame) {
  channel.session->watch();
  if (!channel.sequencer.is_early(frame)) pause(channel);
  return channel.sequencer.keep(frame, early_) ? Verdict::accepted : Verdict::no_room;
}

[[gnu::noinline]] Verdict Operations::replay_kept(Channel& channel) {
  Sequencer& sequencer = channel.sequencer;
  for (wire::Frame kept;;) {
    if (context_.throttle.paused() && sequencer.holds_next_request()) {
      pause(channel);
      return Verdict::accepted;
    }
    if (!sequencer.pop_ready(kept, early_)) return Verdict::accepted;
    if (inbox_.walks() && waits_to_match(channel, kept)) return defer(channel, kept);
    context_.throttle.steps += kStepsPerReplay;
    const Verdict replayed = replay(channel, kept);
    if (replayed == Verdict::violation) return replayed;
    // It has been acknowledged and will not come again, so the session cannot go on without it.
    if (replayed == Verdict::no_room) context_.starve(channel);
  }
}

void Operations::pause(Channel& channel) {
  if (listed<Paused>(channel)) return;
  if (paused_.empty()) paused_since_ = context_.now();
  paused_.push_back(channel);
  context_.wake_by(context_.now());
}

// A channel that has moved on and must pause again goes to the back, so the peers take turns.
void Operations::resume() {
  while (!paused_.empty() && !context_.throttle.paused()) {
    Channel& channel = paused_.front();
    paused_since_ = context_.now();
    const std::uint64_t first = channel.sequencer.next();
    const Verdict verdict = replay_kept(channel);
    const bool waits = verdict != Verdict::violation && channel.sequencer.holds_next_request();
    if (waits && channel.sequencer.next() == first) return;
    paused_.pop_front();
    if (waits) paused_.push_back(channel);
    if (verdict == Verdict::violation) {
      context_.stats.protocol_errors.add();
      transport_.close(*channel.session, Status::protocol_error, wire::Code::protocol_error);
    } else {
      transport_.report_progress(*channel.session);
    }
  }
}

[[gnu::noinline]] Verdict Operations::replay(Channel& channel, const wire::Frame& frame) {
  return frame.id == channel.sequencer.next() ? open(channel, frame) : serve(channel, frame);
}

Verdict Operations::serve(Channel& channel, const wire::Frame& frame) {
  if (frame.id == channel.sequencer.next()) {
    return channel.outbox.notes() < kMaxNotes ? open(channel, frame) : Verdict::no_room;
  }
  if (frame.type == FrameType::data) {
    const auto verdict = targets_.on_data(channel, frame);
    return verdict ? *verdict : inbox_.on_data(channel, frame).value_or(Verdict::accepted);
  }
  if (frame.type == FrameType::cancel) {
    inbox_.on_cancel(channel, frame.id);
    targets_.on_cancel(channel, frame.id);
  }
  // Otherwise it is a head that has opened its request already. A head is only ever cut shorter when it
  // is sent again, and the rest then follows as `data`, so this copy holds nothing new.
  return Verdict::accepted;
}

Verdict Operations::open(Channel& channel, const wire::Frame& frame) {
  channel.sequencer.advance();
  if (frame.type == FrameType::send) return inbox_.on_send(channel, frame);
  if (frame.type != FrameType::cancel) return targets_.on_head(channel, frame);
  // The request never came, but its credit is used up all the same.
  return budget_.take_back(channel.credit, frame.value) ? Verdict::accepted : Verdict::violation;
}

[[gnu::flatten]] void Operations::on_acked(Session& session, transport::FrameList& frames) {
  Channel& channel = channel_of(session);
  if (channel.continuity.unacknowledged) [[unlikely]]
    look_for_resume(channel, frames);
  channel.outbox.on_acked(frames, context_.frames);
}

void Operations::on_lost(Session& session, transport::FrameList& frames) {
  channel_of(session).outbox.on_lost(frames, context_.frames);
}

void Operations::on_overdue(Session& session, transport::FrameList& frames) {
  channel_of(session).outbox.on_overdue(frames, context_.frames);
}

transport::SentFrame& Operations::split(transport::SentFrame& run, std::size_t payload) {
  return context_.frames.split(static_cast<PendingFrame&>(run), payload);
}

transport::Progress Operations::progress(Session& session) {
  Channel& channel = channel_of(session);
  return {channel.continuity.suspended ? 0 : channel.sequencer.next(), budget_.grant(channel.credit)};
}

[[gnu::flatten]] bool Operations::fill(Session& session, transport::PacketBuilder& packet, bool window_open) {
  Channel& channel = channel_of(session);
  if (channel.continuity.suspended || channel.continuity.unacknowledged) [[unlikely]] {
    channel.outbox.fill_resume(packet);
    return false;
  }
  const bool more = channel.outbox.fill(packet, window_open, context_.frames);
  // Only a lack of records leaves a packet empty while there is something to send.
  if (!more || !packet.empty() || !packet.run.empty()) return more;
  context_.starve(channel);
  return false;
}

bool Operations::has_work(const Session& session) const { return channel_of(session).has_work(); }

// Credit that a quiet peer keeps is lost to the others, so it goes back as a request that is only cancelled.
void Operations::on_quiet(Session& session) {
  Channel& channel = channel_of(session);
  if (const std::uint64_t surplus = channel.send_credit.take_surplus())
    context_.note(channel, FrameType::cancel, channel.next_request++, surplus);
}

}  // namespace tagwire::ops
