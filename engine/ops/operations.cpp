// Dispatches arriving frames, and moves or fails a channel's work when its session starts or ends.
#include "engine/ops/operations.hpp"

namespace tagwire::ops {
namespace {

using wire::FrameType;

Channel& channel_of(const transport::Session& session) { return static_cast<Channel&>(*session.attachment); }

// A peer that keeps sending requests without acknowledging their results is held back at this many.
constexpr std::size_t kMaxNotes = std::size_t{4} * Limits::kMaxRequests;

}  // namespace

Operations::Operations(const Limits& limits, const crypto::Entropy& entropy,
                       const rma::PersistentMappings* mappings, transport::Transport& transport,
                       base::Stats& stats, base::Instruments& instruments)
    : context_(limits, entropy, mappings, transport, stats, instruments),
      budget_(limits.unexpected_bytes),
      early_(limits.early_bytes()),
      initiator_(context_),
      inbox_(context_, budget_),
      targets_(context_) {}

Operations::~Operations() {
  context_.for_each_channel([this](Channel& channel) { channel.sequencer.clear(early_); });
}

void Operations::on_flushed(std::uint64_t ticket, bool succeeded) {
  holder_of(ticket) == Holder::initiator ? initiator_.on_flushed(slot_of(ticket), succeeded)
                                         : targets_.on_flushed(slot_of(ticket), succeeded);
}

std::optional<MemoryArguments> Operations::arguments_for(std::uint64_t ticket) const {
  return holder_of(ticket) == Holder::initiator ? MemoryArguments() : targets_.arguments_for(slot_of(ticket));
}

void Operations::on_memory_ready(std::uint64_t ticket, bool succeeded, ConstBytes fetched) {
  holder_of(ticket) == Holder::initiator ? initiator_.on_flushed(slot_of(ticket), succeeded)
                                         : targets_.on_memory_ready(slot_of(ticket), succeeded, fetched);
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
  Channel* waiting = context_.find(remote.address);
  Channel& channel = waiting != nullptr ? *waiting : *context_.create(remote.address);
  session.attachment = &channel;
  channel.session = &session;
  channel.identity = remote.identity;
  channel.max_requests = remote.parameters.max_requests;
  channel.max_eager = remote.parameters.max_eager;
  channel.features = remote.parameters.features;
  budget_.open(channel.credit);
  session.watch();
  fail_members(channel, Status::peer_restarted, [&](const ChannelMember& member) {
    return member.pinned_identity != 0 && member.pinned_identity != remote.identity;
  });
  initiator_.on_features(channel);
}

void Operations::on_connect_failed(Address address, Status status) {
  Channel* channel = context_.find(address);
  if (channel != nullptr && channel->session == nullptr) end(*channel, status);
}

void Operations::on_ended(Session& session, Status status) {
  Channel& channel = channel_of(session);
  session.attachment = nullptr;
  if (status != Status::ok || !carry_over(channel))
    end(channel, status == Status::ok ? Status::peer_lost : status);
}

// The peer found the session idle while work was on its way to it. That work waits for a new one.
bool Operations::carry_over(Channel& channel) {
  if ((channel.requests.empty() && channel.receives.empty() && channel.targets.empty()) ||
      !channel.accesses.empty() || listed<Channel>(channel) || !Initiator::can_restart(channel) ||
      !context_.reconnect(channel)) {
    return false;
  }
  channel.session = nullptr;
  while (!channel.messages.empty()) inbox_.orphan(channel.messages.front(), Status::peer_lost);
  for (Members* members : {&channel.targets, &channel.requests}) {
    for (ChannelMember& member : *members) member.pinned_identity = channel.identity;
  }
  initiator_.restart(channel);
  forget_session(channel);
  return true;
}

void Operations::forget_session(Channel& channel) {
  channel.outbox.clear(context_.frames);
  channel.sequencer.clear(early_);
  budget_.close(std::exchange(channel.credit, {}));
}

template <class Select>
void Operations::fail_members(Channel& channel, Status status, Select select) {
  const auto for_each = [&](Members& members, auto fail) {
    for (auto next = members.begin(); next != members.end();) {
      if (ChannelMember& member = *next++; select(member)) fail(member);
    }
  };
  for_each(channel.requests, [&](ChannelMember& member) { initiator_.fail(member, status); });
  for_each(channel.messages, [&](ChannelMember& member) { inbox_.orphan(member, status); });
  for_each(channel.receives, [&](ChannelMember& member) { inbox_.fail_receive(member, status); });
  for_each(channel.targets, [&](ChannelMember& member) { targets_.fail_target(member, status); });
  for_each(channel.accesses, [&](ChannelMember& member) { targets_.fail_access(member); });
}

void Operations::end(Channel& channel, Status status) {
  channel.ending = true;
  fail_members(channel, status, [](const ChannelMember&) { return true; });
  forget_session(channel);
  context_.destroy(channel);
}

[[gnu::flatten]] Verdict Operations::on_frame(Session& session, const wire::Frame& frame) {
  Channel& channel = channel_of(session);
  switch (frame.type) {
    case FrameType::progress: return initiator_.on_progress(channel, frame);
    case FrameType::response: return initiator_.on_response(channel, frame);
    case FrameType::result: return initiator_.on_result(channel, frame);
    case FrameType::pull: return initiator_.on_pull(channel, frame);
    case FrameType::hold: return initiator_.on_hold(channel, frame);
    case FrameType::visible: return initiator_.on_visible(channel, frame);
    case FrameType::done: return targets_.on_done(channel, frame);
    default: return sequence(channel, frame);
  }
}

Verdict Operations::sequence(Channel& channel, const wire::Frame& frame) {
  Sequencer& sequencer = channel.sequencer;
  if (sequencer.is_early(frame)) {
    channel.session->watch();
    return sequencer.keep(frame, early_) ? Verdict::accepted : Verdict::no_room;
  }
  const Verdict verdict = serve(channel, frame);
  if (verdict != Verdict::accepted || !sequencer.holds_frames()) return verdict;

  for (wire::Frame kept; sequencer.pop_ready(kept, early_);) {
    const Verdict replayed = replay(channel, kept);
    if (replayed == Verdict::violation) return replayed;
    // It has been acknowledged and will not come again, so the session cannot go on without it.
    if (replayed == Verdict::no_room) context_.starve(channel);
  }
  return Verdict::accepted;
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
  channel_of(session).outbox.on_acked(frames, context_.frames);
}

void Operations::on_lost(Session& session, transport::FrameList& frames) {
  channel_of(session).outbox.on_lost(frames);
}

transport::Progress Operations::progress(Session& session) {
  Channel& channel = channel_of(session);
  return {channel.sequencer.next(), budget_.grant(channel.credit)};
}

[[gnu::flatten]] bool Operations::fill(Session& session, transport::PacketBuilder& packet, bool window_open) {
  Channel& channel = channel_of(session);
  const bool more = channel.outbox.fill(packet, window_open, context_.frames);
  if (!more || !packet.empty()) return more;
  // Only a lack of frame records leaves a packet empty while there is something to send.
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
