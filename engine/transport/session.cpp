// Reads the packets of a session, runs its timers, and takes it from open to finished.
#include "engine/transport/session.hpp"

namespace tagwire::transport {
namespace {

using wire::FrameType;
using Owed = ProbeTimer::Owed;

constexpr std::uint8_t kCloseTries = 4;
constexpr Duration kBadRoute = SourcePortPicker::kPatience;
// A session that has sent this many packets is at work, and no longer part of a connection storm.
constexpr std::uint64_t kSettled = 32;

}  // namespace

Session::Session(SessionContext& context, const Agreement& agreement, State state)
    : context_(context),
      traffic_(context.instruments.peers.enter(agreement.remote.ends.remote.ip)),
      id_(agreement.local_id),
      state_(state),
      features_((context.config.features | wire::kSendApart) & agreement.remote.parameters.features),
      liveness_(context.config, context.now),
      remote_(agreement.remote),
      path_({remote_.ends.remote, agreement.source}, datagram_for(remote_.ends), context.config.max_window,
            static_cast<std::uint64_t>(id_), context.user, context.now),
      send_key_(agreement.send_secret, context.config.credentials.security, context.keys),
      receive_key_(agreement.receive_secret, context.config.credentials.security, context.keys),
      membership_(agreement.cluster_key, agreement.send_secret, agreement.receive_secret) {
  path_.round_trip.expect(agreement.took);
  // The responder speaks first, which tells the initiator that the handshake is over.
  if (state == State::open) ping(/*unanswered=*/false);
}

std::size_t Session::datagram_for(const AddressPair& ends) const {
  return std::min(context_.config.datagram_for(ends), remote_.parameters.max_datagram);
}

bool Session::authenticate(const wire::Header& header, Datagrams packets, Opened& opened) {
  const Bytes packet = packets.front();
  const bool bulk = (header.flags & wire::kBulk) != 0 && agreed(wire::kBulkPackets);
  if (!(bulk ? context_.opener.open(receive_key_, path_.received, header, packets, opened)
             : receive_key_.open(header.number, packet))) {
    context_.stats.dropped_unauthentic.add();
    return false;
  }
  if (path_.received.seen(header.number) || header.number == ~std::uint64_t{0}) {
    context_.stats.dropped_replayed.add();
    return false;
  }
  if (!bulk) opened = {1, packet.size(), header.flags, wire::frames_of(packet)};
  if (context_.instruments.watcher != nullptr) reveal(packet, opened.frames);
  return true;
}

// A watcher's packets come one at a time, so these are all the packet's own frames.
[[gnu::cold, gnu::noinline]] void Session::reveal(Bytes packet, ConstBytes frames) const {
  const Bytes place = wire::room_for_frames(packet);
  std::memmove(place.data(), frames.data(), place.size());
  context_.instruments.watcher->reveal(packet);
}

void Session::receive(const AddressPair& from, std::uint64_t number, const Opened& opened,
                      bool congestion_mark) {
  traffic_.packets_received += opened.packets;
  traffic_.bytes_received += opened.bytes;
  if (number >= kSettled) context_.instruments.needed_at = context_.now;
  if (liveness_.on_packet(context_.now)) raise_urge(Urge::now);

  bool elicits_ack = false;
  const Verdict verdict = read_frames(from, opened, elicits_ack);
  const wire::PacketRange numbers{number, number + opened.packets - 1};
  if (from.remote != path_.ends().remote) [[unlikely]]
    on_other_address(from, numbers.last, opened.flags);
  switch (verdict) {
    case Verdict::accepted: break;
    case Verdict::no_room: return context_.stats.dropped_no_room.add(opened.packets);
    case Verdict::violation:
      context_.stats.protocol_errors.add();
      return close(Status::protocol_error, wire::Code::protocol_error);
  }

  const bool in_order = path_.received.record(numbers, context_.now - context_.unseen);
  if (!elicits_ack) return;
  if (congestion_mark) path_.received.count_congestion_marks(opened.packets);
  if ((opened.flags & wire::kUnanswered) != 0 && context_.unseen < kBadRoute / 2) change_route();
  schedule_ack((opened.flags & wire::kAckNow) != 0 || !in_order || congestion_mark);
}

Verdict Session::read_frames(const AddressPair& from, const Opened& opened, bool& elicits_ack) {
  ConstBytes frames = opened.frames;
  wire::Frame frame;
  bool has_data = false;
  bool all_taken = true;
  if (state_ == State::open) context_.user.look_ahead(*this, frames);
  while (!frames.empty()) {
    if (!wire::read_frame(frames, frame)) return Verdict::violation;
    Verdict verdict = Verdict::accepted;
    if (frame.type == FrameType::ack) {
      verdict = read_ack(frame);
    } else if (frame.type == FrameType::close) {
      read_close(frame);
    } else if (frame.type == FrameType::ping) {
      elicits_ack = true;
    } else if (static_cast<std::uint8_t>(frame.type) >= wire::kFirstOptionalFrame) {
      elicits_ack |= read_optional(from, frame);
    } else if (frame.type == FrameType::progress) {
      if (established()) verdict = context_.user.on_frame(*this, frame);
    } else if (frame.type != FrameType::padding) {
      // A session that is closing or doubted must not acknowledge what nobody will see.
      verdict = state_ == State::open ? context_.user.on_frame(*this, frame) : Verdict::no_room;
      elicits_ack = true;
      has_data |= wire::is_head(frame.type) || !frame.payload.empty();
    }
    if (verdict == Verdict::violation) return verdict;
    // A later frame may be the very one that makes room.
    all_taken &= verdict == Verdict::accepted;
  }
  if (!all_taken) return Verdict::no_room;
  if (has_data) context_.stats.data_packets_received.add(opened.packets);
  return Verdict::accepted;
}

// Returns whether it calls for an acknowledgement.
[[gnu::noinline]] bool Session::read_optional(const AddressPair& from, const wire::Frame& frame) {
  if (agreed(wire::kAdvice) && frame.type == FrameType::advice) {
    if (const auto advice = wire::read_advice(frame.payload))
      path_.congestion.on_advice(*advice, context_.now);
    return false;
  }
  if (agreed(wire::kKeyProofs) && frame.type == FrameType::key_proof) {
    read_key_proof(frame);
    return false;
  }
  if (agreed(wire::kKeyProofs) && frame.type == FrameType::key_query) {
    membership_.on_query();
  } else if (agreed(wire::kAdvice) && frame.type == FrameType::report) {
    // One counts for each acknowledgement, however many a peer packs together.
    if (!std::exchange(path_.owes_advice, true))
      context_.advisor.on_report(wire::read_report(frame.payload).value_or(0), context_.now);
  } else {
    read_validation(from, frame);
  }
  return true;
}

[[gnu::cold, gnu::noinline]] void Session::check_admission() {
  if (!established()) return;
  const Credentials& own = context_.config.credentials;
  // A peer that has moved keeps its first address as its name.
  if (!own.allows(remote_.public_key, remote_.ends.remote.ip) ||
      !own.allows(remote_.public_key, path_.ends().remote.ip))
    return close(Status::not_allowed, wire::Code::closed);
  if (state_ == State::doubted || membership_.holds(own)) return;
  if (!agreed(wire::kKeyProofs)) return close(Status::wrong_key, wire::Code::closed);
  state_ = State::doubted;
  doubted_since_ = context_.now;
  watch();
  ping(/*unanswered=*/false);
}

[[gnu::cold, gnu::noinline]] void Session::read_key_proof(const wire::Frame& frame) {
  if (state_ != State::doubted) return;
  if (!membership_.read_proofs(frame.payload, context_.config.credentials))
    return close(Status::wrong_key, wire::Code::closed);
  state_ = State::open;
  path_.probes.reset();
  raise_urge(Urge::now);
}

// A packet that was overtaken may be from where the peer was before.
[[gnu::noinline]] void Session::on_other_address(const AddressPair& from, std::uint64_t number,
                                                 std::uint8_t flags) {
  if (!agreed(wire::kMigration) || (flags & wire::kFromSparePort) != 0 || !path_.received.is_newest(number) ||
      !established() || !validator_.may_challenge(context_.now))
    return;
  if (!context_.config.credentials.allows(remote_.public_key, from.remote.ip))
    return context_.instruments.refusals.note(from.remote.ip, Status::not_allowed);
  validator_.challenge(from, crypto::random_number(context_.config.entropy),
                       context_.now + path_.round_trip.bound() + ProbeTimer::kSlack);
  raise_urge(Urge::now);
}

[[gnu::cold, gnu::noinline]] void Session::read_validation(const AddressPair& from,
                                                           const wire::Frame& frame) {
  if (!agreed(wire::kMigration) || !established() ||
      frame.payload.size() < wire::kPairFrameSize - wire::kFrameHeaderSize)
    return;
  const std::byte* body = frame.payload.data();
  const auto token = wire::take<std::uint64_t>(body);
  // A challenge comes from where we sent to. From elsewhere, it is a third host's, which passes it on to
  // put itself between us.
  if (frame.type == FrameType::challenge && from.remote == path_.ends().remote) {
    validator_.on_challenge(from, token);
    path_.leave_from(from.local);
    raise_urge(Urge::now);
  } else if (frame.type == FrameType::answer && validator_.on_answer(from, token) &&
             context_.config.credentials.allows(remote_.public_key, from.remote.ip)) {
    context_.catch_up();
    path_.move_to(from, datagram_for(from));
    context_.moved.erase(*this);
    context_.moved.insert(*this, from.remote.ip.hash(), from.remote.port);
    context_.stats.migrations.add();
    // The answer to this shows what was lost on the old path.
    ping(/*unanswered=*/false);
  }
}

[[gnu::noinline, gnu::flatten]] Verdict Session::read_ack(const wire::Frame& frame) {
  std::array<wire::PacketRange, wire::Ack::kMaxRanges> ranges;
  const auto ack = wire::read_ack(frame.payload, ranges);
  SentPackets::Settled settled;
  context_.catch_up();
  if (!ack || !path_.sent.on_ack(*ack, context_.now, context_.unseen, settled, context_.lesson))
    return Verdict::violation;
  // Where requests and replies alternate, the reply should not wait for this.
  if (settled.acked_packets == 1 && path_.sent.idle() && !path_.held_back() && path_.round_trip.measured()) {
    context_.learner = this;
  } else {
    learn(settled);
  }
  path_.on_ack(*ack, context_.now, settled);
  if (!settled.acked.empty())
    path_.sent.idle() && settled.lost.empty() ? liveness_.on_nothing_in_flight()
                                              : liveness_.on_frames_acked(context_.now);
  if (settled.mtu_fell) context_.stats.mtu_fallbacks.add();
  if ((path_.held_back() || path_.mtu.wants_probe()) && state_ == State::open) raise_urge(Urge::now);
  hand_back(settled);
  return Verdict::accepted;
}

[[gnu::noinline, gnu::flatten]] void Session::learn(SentPackets::Settled& settled) {
  path_.sent.learn(path_.round_trip, path_.congestion, context_.lesson, settled);
  if (context_.lesson.newest.bytes == 0) return;
  context_.instruments.round_trips.record(path_.round_trip.latest());
  traffic_.round_trip = path_.round_trip.smoothed();
}

void Session::hand_back(SentPackets::Settled& settled) {
  if (!settled.acked.empty()) context_.user.on_acked(*this, settled.acked);
  if (path_.ports.judge(settled.acked_packets, settled.lost_packets)) change_route();
  if (settled.lost_packets == 0) return;
  context_.stats.packets_lost.add(settled.lost_packets);
  traffic_.packets_lost += settled.lost_packets;
  if (settled.lost.empty()) return;
  path_.mtu.on_missed(settled.largest_lost);
  context_.user.on_lost(*this, settled.lost);
  raise_urge(Urge::now);
}

[[gnu::cold, gnu::noinline]] void Session::change_route() {
  path_.reroute(agreed(wire::kMigration));
  context_.stats.route_changes.add();
}

[[gnu::cold, gnu::noinline]] void Session::read_close(const wire::Frame& frame) {
  if (!established()) return finish(Status::closed);
  const auto code = static_cast<wire::Code>(frame.id);
  const Status reason = code == wire::Code::ok ? Status::peer_closed : wire::status_of(code);
  close(code == wire::Code::idle ? Status::ok : reason, wire::Code::closed);
  farewell_.tries_left = 1;
}

void Session::schedule_ack(bool promptly) {
  path_.received.owe_ack();
  promptly ? raise_urge(Urge::can_wait) : path_.received.start_ack_timer(context_.now);
}

Time Session::probe_deadline() const {
  if (path_.probes.owed != Owed::nothing || (path_.sent.idle() && liveness_.heard() && state_ == State::open))
    return kNever;
  return path_.probes.last_asked() +
         std::min(path_.probes.timeout(path_.round_trip), liveness_.ping_period());
}

Time Session::silence_deadline() const {
  return liveness_.next_check(path_.probes.owed != Owed::nothing ? kNever : path_.probes.last_asked());
}

[[gnu::noinline]] Time Session::deadline() const {
  if (state_ == State::candidate) return kNever;
  return std::min({path_.deadline(), probe_deadline(), silence_deadline(), liveness_.stall_deadline()});
}

void Session::on_timer() {
  context_.catch_up();
  const Time now = context_.now;
  liveness_.excuse(now - due, now);
  if (liveness_.stall_deadline() <= now) return finish(Status::peer_lost);
  if (state_ == State::doubted) doubted_since_ = std::min(now, doubted_since_ + (now - due));

  SentPackets::Settled settled;
  if (path_.on_timer(now, settled)) raise_urge(Urge::now);
  hand_back(settled);
  if (probe_deadline() <= now) probe();
  if (silence_deadline() <= now) check_silence();
  if (state_ == State::doubted && after(doubted_since_, context_.config.peer_timeout) <= now)
    close(Status::wrong_key, wire::Code::closed);
}

void Session::probe() {
  ProbeTimer& probes = path_.probes;
  context_.stats.probes_sent.add();
  // A probe that the peer timeout hurried may be sooner than any answer can be, so it is only a ping.
  if (state_ == State::open && !path_.sent.idle() &&
      context_.now - probes.last_asked() >= probes.timeout(path_.round_trip)) {
    FrameList oldest;
    path_.sent.take_oldest(oldest);
    path_.mtu.on_missed(oldest.front().packet_bytes);
    context_.user.on_overdue(*this, oldest);
    path_.sent.put_back(oldest);
  }
  probes.back_off();
  ping(probes.count() > 2 && after(liveness_.unanswered_since(), kBadRoute) <= context_.now);
}

// Either direction may be the bad one, so both sides change their route.
void Session::ping(bool unanswered) {
  if (unanswered) change_route();
  path_.probes.owed = unanswered ? Owed::unanswered_probe : Owed::probe;
  raise_urge(Urge::now);
}

void Session::check_silence() {
  if (state_ != State::open || !liveness_.heard() || !path_.sent.idle() || context_.user.has_work(*this)) {
    if (watch()) return;
    if (liveness_.silence_deadline() <= context_.now) return finish(Status::peer_lost);
    // Frames in flight have probes of their own.
    ping(path_.sent.idle() && path_.probes.last_asked() >= liveness_.first_ping());
  } else if (liveness_.state() == Liveness::State::watched) {
    liveness_.rest();
    send_key_.rest();
    receive_key_.rest();
    context_.user.on_quiet(*this);
  } else {
    context_.stats.sessions_evicted.add();
    close(Status::ok, wire::Code::idle);
  }
}

[[gnu::cold, gnu::noinline]] void Session::close(Status status, wire::Code reason) {
  if (!established()) return;
  farewell_ = {context_.user.progress(*this), reason, kCloseTries};
  finish(status);
  state_ = State::closing;

  path_.probes.reset();
  ping(/*unanswered=*/false);
  watch();
}

[[gnu::cold, gnu::noinline]] void Session::finish(Status status) {
  liveness_.on_nothing_in_flight();
  const bool had_user = established();
  state_ = State::finished;
  if (!had_user) return;
  FrameList in_flight;
  path_.abandon(in_flight);
  context_.user.on_lost(*this, in_flight);
  context_.user.on_ended(*this, status);
}

}  // namespace tagwire::transport
