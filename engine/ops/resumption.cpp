// Carries a channel from one session to the next, and brings an engine to rest before a restart.
//
// Both sides keep their records and their numbering. Each opens the new session with a `resume`, which says
// which request it expects. The other gives the requests from there on new ids, as if they had never gone
// out, and sends again all the payloads of the earlier ones. So neither needs to know what was in flight.
#include <ranges>

#include "engine/ops/operations.hpp"

namespace tagwire::ops {

using wire::FrameType;

void Operations::on_suspended(Session& session, Status if_gone) {
  Channel& channel = detach(session);
  Continuity& continuity = channel.continuity;
  if (!std::exchange(continuity.suspended, true)) continuity.if_gone = if_gone;
  channel.session = nullptr;
  initiator_.rewind(channel);
  targets_.rewind(channel);
  channel.outbox.drop_pieces(context_.frames);
  channel.outbox.drop_notes(context_.frames,
                            [](const PendingFrame& note) { return note.type == FrameType::resume; });
  channel.sequencer.drop_early(early_);
  unlist<Paused>(channel);
  budget_.close(std::exchange(channel.credit, {.held = channel.credit.held}));
  if (!context_.reconnect(channel)) context_.starve(channel);
}

// Both sides work out the same token, which is not 0.
void Operations::note_token(Channel& channel) {
  const Session& session = *channel.session;
  auto& latest = channel.continuity.latest;
  std::shift_right(latest.begin(), latest.end(), 1);
  latest.front() = static_cast<std::uint64_t>(session.id()) +
                   static_cast<std::uint64_t>(session.remote().parameters.session);
  if (!channel.continuity.suspended) channel.continuity.token = latest.front();
}

// A side that has used no id waits for the peer's token, and says so with 0.
void Operations::send_resume(Channel& channel) {
  Continuity& continuity = channel.continuity;
  continuity.announced = continuity.unacknowledged = true;
  const bool asks = continuity.suspended && !channel.has_used_ids();
  context_.note(channel, FrameType::resume, continuity.suspended ? channel.sequencer.next() : 0,
                asks ? 0 : continuity.token);
  context_.wake(channel);
}

[[gnu::cold, gnu::noinline]] void Operations::look_for_resume(Channel& channel,
                                                              const transport::FrameList& acked) {
  for (const transport::SentFrame& each : acked) {
    const auto& note = static_cast<const PendingFrame&>(each);
    if (note.type != FrameType::resume || note.value != channel.continuity.token) continue;
    channel.continuity.unacknowledged = false;
    context_.wake(channel);
  }
}

// Until the peer's `resume` has come, its ids may be those of another numbering.
[[gnu::cold, gnu::noinline]] Verdict Operations::while_suspended(Channel& channel, const wire::Frame& frame) {
  if (frame.type == FrameType::progress) {
    channel.send_credit.raise_limit(frame.value);
    return Verdict::accepted;
  }
  if (frame.type != FrameType::resume) return Verdict::no_room;
  Continuity& continuity = channel.continuity;
  if (!channel.has_used_ids()) {
    const bool known = frame.value != 0 && (frame.value == continuity.token ||
                                            std::ranges::count(continuity.latest, frame.value) > 0);
    start_afresh(channel, known ? frame.value : continuity.latest.front());
    return Verdict::accepted;
  }
  if (frame.value == 0) return Verdict::accepted;
  if (frame.value != continuity.token) {
    forget_ids(channel);
    start_afresh(channel, continuity.latest.front());
    return Verdict::accepted;
  }
  if (frame.id < channel.delivered_below || frame.id > channel.next_request) return Verdict::violation;
  channel.continuity.suspended = false;
  channel.outbox.drop_notes(context_.frames, [&](const PendingFrame& note) {
    return note.type == FrameType::cancel && note.id >= frame.id;
  });
  initiator_.resume(channel, frame.id);
  context_.wake(channel);
  return Verdict::accepted;
}

// The peer has given the channel up, or has never had it.
void Operations::forget_ids(Channel& channel) {
  channel.ending = true;
  fail_members(channel, [](const ChannelMember&) { return Status::peer_lost; });
  channel.outbox.clear(context_.frames);
  channel.sequencer.go_on_from(0);
  inbox_.forget_sender(channel);
  channel.credit.held = 0;
  channel.ending = false;
  channel.continuity.latest = {channel.continuity.latest.front()};
}

void Operations::start_afresh(Channel& channel, std::uint64_t token) {
  channel.continuity.token = token;
  channel.continuity.suspended = false;
  send_resume(channel);
  initiator_.resume(channel, 0);
}

void Operations::drain() {
  context_.throttle.set(Throttle::Reason::draining, true);
  context_.for_each_channel([this](Channel& channel) { initiator_.hold(channel, kEveryId); });
}

bool Operations::drained() {
  bool all = true;
  context_.for_each_channel([&](const Channel& channel) {
    all &= !Inbox::is_receiving(channel) && !TargetService::is_serving(channel) &&
           !Initiator::is_moving(channel);
  });
  return all;
}

void Operations::suspend() {
  context_.for_each_channel([this](Channel& channel) {
    const bool lasts =
        !Inbox::is_receiving(channel) && !TargetService::is_serving(channel) && !listed<Channel>(channel);
    if (channel.session == nullptr) {
      if (!lasts) end(channel, Status::peer_lost);
    } else {
      const bool restarts = lasts && channel.session->agreed(wire::kRestarts);
      transport_.close(*channel.session, Status::peer_lost,
                       restarts ? wire::Code::restart : wire::Code::closed);
    }
  });
}

bool Inbox::is_receiving(const Channel& channel) {
  return std::ranges::any_of(channel.messages, [](const ChannelMember& member) {
    const auto& message = static_cast<const Incoming&>(member);
    return message.receive != nullptr || (message.flowing && !message.whole());
  });
}

void TargetService::rewind(Channel& channel) {
  for (ChannelMember& member : channel.accesses) {
    auto& access = static_cast<Access&>(member);
    if (access.source == nullptr) continue;
    access.sent_once |= access.head_written() && access.sent == access.end;
    Outbox::rewind(access);
    channel.outbox.push(access);
  }
}

// A send may wait for its receive for any time, as may an operation for its target.
bool Initiator::is_moving(const Channel& channel) {
  return !channel.continuity.suspended &&
         std::ranges::any_of(channel.requests, [&](const ChannelMember& member) {
           const auto& request = static_cast<const Request&>(member);
           const wire::Head& head = request.head;
           return request.state > State::queued && (request.frames > 0 || listed<Outbound>(request) ||
                                                    (head.id < channel.delivered_below &&
                                                     head.type != FrameType::send && !head.has(wire::kWait)));
         });
}

void Initiator::hold(Channel& channel, std::uint64_t from_id) {
  channel.holds = true;
  for (ChannelMember& member : std::views::reverse(channel.requests)) {
    auto& request = static_cast<Request&>(member);
    if (request.state == State::fenced || (request.state > State::queued && request.head.id < from_id))
      continue;
    if (request.state >= State::queued) --channel.window_for(request.head.type).launched;
    awaiting_.erase(request);
    Outbox::rewind(request);
    if (request.head.type == FrameType::send)
      request.head.flags &= static_cast<std::uint8_t>(~wire::kHeaderOnly);
    request.stage = Outbound::Stage::unsent;
    request.wants_prompt_ack = false;
    request.end = request.head.type == FrameType::read ? 0 : request.head.length;
    // Its fence has lifted already.
    request.flags &= static_cast<std::uint8_t>(~Work::kFence);
    request.state = State::fenced;
    --channel.unfenced;
    ++held_;
    channel.fenced.push_front(request);
  }
}

void Initiator::release(Channel& channel) {
  channel.holds = context_.throttle.has(Throttle::Reason::draining);
  lift_fences(channel);
}

// A request that is queued does not count as acknowledged when its lost frames are dropped.
void Initiator::rewind(Channel& channel) {
  hold(channel, kEveryId);
  channel.send_credit = {};
  for (ChannelMember& member : channel.requests) {
    auto& request = static_cast<Request&>(member);
    if (request.state == State::fenced) continue;
    unlist<Unconfirmed>(request);
    request.charge = 0;
    Outbox::rewind(request);
    channel.outbox.push(request);
  }
}

void Initiator::resume(Channel& channel, std::uint64_t next_id) {
  hold(channel, next_id);
  channel.next_request = channel.delivered_below = next_id;
  for (auto next = channel.requests.begin(); next != channel.requests.end();) {
    auto& request = static_cast<Request&>(*next++);
    if (request.state == State::fenced) continue;
    Outbox::rewind(request);
    if (request.head.type <= FrameType::write && request.end > 0) {
      context_.send(channel, request);
    } else if (request.state == State::awaiting_ack) {
      end(request, Status::ok, Effect::complete);
    }
  }
  release(channel);
}

}  // namespace tagwire::ops
