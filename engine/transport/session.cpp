// Timers of a session:
//   ack      an acknowledgement that found no ride goes out alone
//   loss     a packet that later ones overtook is declared lost
//   probe    nothing came back in time: send again, and double the wait
//   pacing   congestion control lets the next packet go
//   silence  with work outstanding, a quiet peer is pinged, and lost after `peer_timeout`, or
//            after `dead_timeout` if a packet has bounced
//   stall    so is a peer that talks, but acknowledges no frame for that long
//   doubt    a peer that was asked to prove a cluster key gets `peer_timeout` for that
//   idle     with no work, a quiet session is closed after `idle_timeout`
#include "engine/transport/session.hpp"

namespace tagwire::transport {
namespace {

using wire::FrameType;

// A quiet peer gets at least this many chances to answer.
constexpr int kProbesPerTimeout = 16;
constexpr std::uint8_t kMaxBackoff = 20;
constexpr std::uint8_t kCloseTries = 4;
constexpr Duration kBadRoute = SourcePortPicker::kPatience;
// A session that has sent this many packets is at work, and no longer part of a connection storm.
constexpr std::uint64_t kSettled = 32;

void write_progress(PacketBuilder& packet, Progress progress) {
  packet.cursor =
      wire::write_pair(packet.cursor, FrameType::progress, 0, progress.next_request, progress.credit_limit);
}

}  // namespace

Session::Session(SessionContext& context, const Agreement& agreement, State state)
    : context_(context),
      traffic_(context.instruments.peers.enter(agreement.remote.ends.remote.ip)),
      id_(agreement.local_id),
      state_(state),
      migrates_((context.config.features & agreement.remote.parameters.features & wire::kMigration) != 0),
      advises_((context.config.features & agreement.remote.parameters.features & wire::kAdvice) != 0),
      proves_((context.config.features & agreement.remote.parameters.features & wire::kKeyProofs) != 0),
      apart_((agreement.remote.parameters.features & wire::kSendApart) != 0),
      last_elicited_(context.now),
      silent_since_(context.now),
      remote_(agreement.remote),
      path_({remote_.ends.remote, agreement.source}, datagram_for(remote_.ends), context.config.max_window),
      send_key_(agreement.send_secret, context.config.credentials.security, context.keys),
      receive_key_(agreement.receive_secret, context.config.credentials.security, context.keys),
      membership_(agreement.cluster_key, agreement.send_secret, agreement.receive_secret) {
  path_.round_trip.expect(agreement.took);
  // The responder speaks first, which tells the initiator that the handshake is over.
  if (state == State::open) {
    ping_owed_ = watched_ = true;
    urge_ = Urge::now;
  }
}

std::size_t Session::datagram_for(const AddressPair& ends) const {
  return std::min(context_.config.datagram_for(ends), remote_.parameters.max_datagram);
}

bool Session::authenticate(const wire::Header& header, Bytes packet) {
  if (!receive_key_.open(header.number, packet)) {
    context_.stats.dropped_unauthentic.add();
    return false;
  }
  if (received_.seen(header.number) || header.number == ~std::uint64_t{0}) {
    context_.stats.dropped_replayed.add();
    return false;
  }
  return true;
}

void Session::receive(const AddressPair& from, const wire::Header& header, ConstBytes packet,
                      bool congestion_mark) {
  ++traffic_.packets_received;
  traffic_.bytes_received += packet.size();
  if (context_.instruments.watcher != nullptr) context_.instruments.watcher->reveal(packet);
  silent_since_ = context_.now;
  watched_ = true;
  if (header.number >= kSettled) context_.instruments.needed_at = context_.now;
  if (!std::exchange(heard_, true)) raise_urge(Urge::now);

  bool elicits_ack = false;
  const Verdict verdict = read_frames(from, wire::frames_of(packet), elicits_ack);
  if (from.remote != path_.ends().remote) [[unlikely]]
    on_other_address(from, header);
  switch (verdict) {
    case Verdict::accepted: break;
    case Verdict::no_room: return context_.stats.dropped_no_room.add();
    case Verdict::violation:
      context_.stats.protocol_errors.add();
      return close(Status::protocol_error, wire::Code::protocol_error);
  }

  const bool in_order = received_.record(header.number, context_.now - context_.unseen);
  if (!elicits_ack) return;
  if (congestion_mark) received_.count_congestion_mark();
  if ((header.flags & wire::kUnanswered) != 0 && context_.unseen < kBadRoute / 2) change_route();
  schedule_ack((header.flags & wire::kAckNow) != 0 || !in_order || congestion_mark);
}

Verdict Session::read_frames(const AddressPair& from, ConstBytes frames, bool& elicits_ack) {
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
  if (has_data) context_.stats.data_packets_received.add();
  return Verdict::accepted;
}

// Returns whether it calls for an acknowledgement.
[[gnu::noinline]] bool Session::read_optional(const AddressPair& from, const wire::Frame& frame) {
  if (advises_ && frame.type == FrameType::advice) {
    if (const auto advice = wire::read_advice(frame.payload))
      path_.congestion.on_advice(*advice, context_.now);
    return false;
  }
  if (proves_ && frame.type == FrameType::key_proof) {
    read_key_proof(frame);
    return false;
  }
  if (proves_ && frame.type == FrameType::key_query) {
    proof_owed_ = true;
  } else if (advises_ && frame.type == FrameType::report) {
    // One counts for each acknowledgement, however many a peer packs together.
    if (!std::exchange(advice_owed_, true))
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
  if (!proves_) return close(Status::wrong_key, wire::Code::closed);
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
  probes_ = 0;
  raise_urge(Urge::now);
}

// A packet that was overtaken may be from where the peer was before.
[[gnu::noinline]] void Session::on_other_address(const AddressPair& from, const wire::Header& header) {
  if (!migrates_ || (header.flags & wire::kFromSparePort) != 0 || !received_.is_newest(header.number) ||
      !established() || !validator_.may_challenge(context_.now))
    return;
  if (!context_.config.credentials.allows(remote_.public_key, from.remote.ip))
    return context_.instruments.refusals.note(from.remote.ip, Status::not_allowed);
  validator_.challenge(from, crypto::random_number(context_.config.entropy),
                       context_.now + path_.round_trip.bound() + kProbeSlack);
  raise_urge(Urge::now);
}

[[gnu::cold, gnu::noinline]] void Session::read_validation(const AddressPair& from,
                                                           const wire::Frame& frame) {
  if (!migrates_ || !established() || frame.encoded.size() < wire::kPairFrameSize) return;
  const std::byte* body = &frame.encoded[wire::kFrameHeaderSize];
  const auto token = wire::take<std::uint64_t>(body);
  // A challenge comes from where we sent to. From elsewhere, it is a third host's, which passes it on to
  // put itself between us.
  if (frame.type == FrameType::challenge && from.remote == path_.ends().remote) {
    validator_.on_challenge(from, token);
    path_.leave_from(from.local);
    raise_urge(Urge::now);
  } else if (frame.type == FrameType::answer && validator_.on_answer(from, token) &&
             context_.config.credentials.allows(remote_.public_key, from.remote.ip)) {
    just_moved = true;
    path_.move_to(from, datagram_for(from));
    sent_.on_new_path();
    context_.stats.migrations.add();
    // The answer to this shows what was lost on the old path.
    probes_ = 0;
    ping(/*unanswered=*/false);
  }
}

Verdict Session::read_ack(const wire::Frame& frame) {
  std::array<wire::PacketRange, wire::Ack::kMaxRanges> ranges;
  const auto ack = wire::read_ack(frame.payload, ranges);
  SentPackets::Settled settled;
  if (!ack || !sent_.on_ack(path_, *ack, context_.now, context_.unseen, settled)) return Verdict::violation;
  if (settled.timed) {
    context_.instruments.round_trips.record(path_.round_trip.latest());
    traffic_.round_trip = path_.round_trip.smoothed();
  }
  if (!settled.acked.empty() || sent_.idle()) probes_ = 0;
  if (!settled.acked.empty()) stalled_since_ = sent_.idle() && settled.lost.empty() ? kNever : context_.now;
  // The first ping finds the path's delay before this session, and others that start with it, fill a queue.
  if (const auto took = path_.mtu.round_trip(*ack, context_.now)) path_.congestion.on_ping(*took);
  if (path_.mtu.on_ack(*ack, settled.largest_acked, context_.now)) context_.stats.mtu_fallbacks.add();
  path_.congestion.set_datagram(path_.mtu.datagram());
  if ((held_back_ || path_.mtu.wants_probe()) && state_ == State::open) raise_urge(Urge::now);
  hand_back(settled);
  return Verdict::accepted;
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
  path_.reroute(migrates_);
  context_.stats.route_changes.add();
}

[[gnu::cold, gnu::noinline]] void Session::read_close(const wire::Frame& frame) {
  if (!established()) return finish(Status::closed);
  const auto code = static_cast<wire::Code>(frame.id);
  const Status reason = code == wire::Code::ok ? Status::peer_closed : wire::status_of(code);
  close(code == wire::Code::idle ? Status::ok : reason, wire::Code::closed);
  closes_left_ = 1;
}

void Session::schedule_ack(bool promptly) {
  ack_owed_ = true;
  if (promptly) return raise_urge(Urge::can_wait);
  ack_deadline_ = std::min(ack_deadline_, context_.now + ReceivedPackets::kMaxAckDelay);
}

Outgoing Session::write_packet(Bytes buffer) {
  if (validator_.has_message()) return write_validation(buffer);
  if (path_.mtu.wants_probe() && heard_ && state_ == State::open) return write_mtu_probe(buffer);
  urge_ = Urge::none;
  PacketBuilder packet(wire::room_for_frames(buffer.first(path_.mtu.datagram())));
  write_frames(packet);
  if (sent_.idle() && packet.reliable.empty() && urge_ == Urge::none) stalled_since_ = kNever;
  if (packet.empty()) return {};

  const std::size_t size = static_cast<std::size_t>(packet.cursor - buffer.data()) + wire::kAuthTagSize;
  const std::uint64_t number = sent_.take_number(context_.packets_per_key);
  if (!packet.reliable.empty()) {
    packet.ack_now |= sent_.on_sent(path_, packet.reliable, size, context_.now);
    last_elicited_ = context_.now;
    asked_promptly_ = packet.ack_now;
    stalled_since_ = std::min(stalled_since_, context_.now);
    watch();
  }
  if (packet.has_data) context_.stats.data_packets_sent.add();
  if (packet.resends) context_.stats.packets_resent.add();

  return seal(
      buffer.first(size), number,
      (packet.ack_now ? wire::kAckNow : 0) | (std::exchange(unanswered_, false) ? wire::kUnanswered : 0),
      packet.insert);
}

// It leaves from the endpoint's own port, since the peer is to tell where this side can be reached.
[[gnu::cold, gnu::noinline]] Outgoing Session::write_validation(Bytes buffer) {
  const PathValidator::Message& message = validator_.pop_message();
  const Bytes packet = buffer.first(wire::kHeaderSize + wire::kPairFrameSize + wire::kAuthTagSize);
  wire::write_pair(wire::room_for_frames(packet).data(), message.type, 0, message.token, 0);
  const SourcePortPicker usual = std::exchange(path_.ports, {});
  Outgoing sealed = seal(packet, sent_.take_number(context_.packets_per_key), 0);
  path_.ports = usual;
  sealed.to = &message.to;
  urge_ = Urge::now;
  return sealed;
}

[[gnu::cold, gnu::noinline]] Outgoing Session::write_mtu_probe(Bytes buffer) {
  constexpr std::size_t kShortest = wire::kHeaderSize + (2 * wire::kFrameHeaderSize) + wire::kAuthTagSize;
  const Bytes packet = buffer.first(std::max(path_.mtu.probe_size(), kShortest));
  std::byte* out = wire::write_frame_header(wire::room_for_frames(packet).data(), FrameType::ping, 0, 0);
  out = wire::write_frame_header(out, FrameType::padding, 0, packet.size() - kShortest);
  std::fill_n(out, packet.size() - kShortest, std::byte{0});

  const std::uint64_t number = sent_.take_number(context_.packets_per_key);
  path_.mtu.on_probe_sent(number, context_.now);
  urge_ = Urge::now;
  return seal(packet, number, wire::kAckNow);
}

Outgoing Session::seal(Bytes packet, std::uint64_t number, std::uint8_t flags, crypto::Insert insert) {
  const std::uint8_t port = path_.ports.port();
  if (port != 0 && migrates_) flags |= wire::kFromSparePort;
  wire::write_header(packet.data(), {wire::PacketType::data, flags, remote_.parameters.session, number});
  ++traffic_.packets_sent;
  traffic_.bytes_sent += packet.size();
  if (context_.instruments.watcher != nullptr) {
    insert.settle();
    context_.instruments.watcher->reveal(packet);
  }
  send_key_.seal(number, packet, insert);
  return {&path_.ends(), static_cast<std::uint32_t>(packet.size()), port, apart_};
}

void Session::write_frames(PacketBuilder& packet) {
  const bool probing = std::exchange(ping_owed_, false);
  if (state_ != State::open) [[unlikely]] {
    if (state_ == State::doubted) write_key_query(packet, probing);
    if (state_ == State::closing && probing) write_close(packet);
    return;
  }

  if (ack_owed_ || (probing && !sent_.any_acked())) write_progress(packet, context_.user.progress(*this));
  if (ack_owed_) write_ack(packet);

  // Until the peer has spoken, its credit is not known.
  if (sent_.opens_at(path_) <= context_.now) {
    held_back_ = false;
  } else if (!std::exchange(held_back_, true)) {
    context_.stats.window_stalls.add();
  }
  // A report leaves no room for a probe's copy of a full packet. The first probe needs that room. Later ones
  // are better short, since a full queue is then the likely cause.
  if (probing ? probes_ > 1 && !sent_.idle() : path_.congestion.wants_advice() && !held_back_)
    ask_for_advice(packet);
  if (heard_ && context_.user.fill(*this, packet, probing || !held_back_)) {
    urge_ = Urge::now;
    if (context_.config.joins && !apart_ && packet.has_data) packet.pad();
  }
  if (!probing) return;
  if (packet.reliable.empty()) packet.cursor = wire::write_frame_header(packet.cursor, FrameType::ping, 0, 0);
  packet.ack_now = true;
  last_elicited_ = context_.now;
}

[[gnu::noinline]] void Session::ask_for_advice(PacketBuilder& packet) {
  const std::uint64_t rate = path_.congestion.take_report();
  if (advises_) {
    packet.cursor = wire::write_report(packet.cursor, rate);
  } else {
    // The peer will give none, but its time of day is likely to be close to ours.
    path_.congestion.on_advice({.clock = context_.advisor.clock(context_.now)}, context_.now);
  }
}

void Session::write_ack(PacketBuilder& packet) {
  if (advice_owed_) [[unlikely]] {
    packet.cursor =
        wire::write_advice(packet.cursor, context_.advisor.advice(context_.now, path_.mtu.datagram()));
    advice_owed_ = false;
  }
  if (proof_owed_) [[unlikely]] {
    packet.cursor = membership_.write_proofs(packet.cursor, context_.config.credentials);
    proof_owed_ = false;
  }
  packet.cursor = received_.write_ack(packet.cursor, context_.now);
  ack_owed_ = false;
  ack_deadline_ = kNever;
}

// The query takes the place of a probe's ping, so it is repeated until it is answered.
[[gnu::cold, gnu::noinline]] void Session::write_key_query(PacketBuilder& packet, bool probing) {
  if (ack_owed_ || probing) write_progress(packet, context_.user.progress(*this));
  if (ack_owed_) write_ack(packet);
  if (!probing) return;
  packet.cursor = wire::write_frame_header(packet.cursor, FrameType::key_query, 0, 0);
  packet.ack_now = true;
  last_elicited_ = context_.now;
}

// Each `close` repeats what has arrived, so that the peer does not fail operations that succeeded.
[[gnu::cold, gnu::noinline]] void Session::write_close(PacketBuilder& packet) {
  write_progress(packet, last_progress_);
  received_.report_all();
  if (!received_.empty()) write_ack(packet);
  packet.cursor =
      wire::write_pair(packet.cursor, FrameType::close, 0, static_cast<std::uint64_t>(close_reason_), 0);
  last_elicited_ = context_.now;
  if (--closes_left_ == 0) state_ = State::finished;
}

bool Session::watch() {
  if (watched_) return false;
  watched_ = true;
  silent_since_ = context_.now;
  return true;
}

// Senders that overflowed one queue together must not all come back together, so a repeat adds up to half.
Duration Session::probe_timeout() const {
  const Duration first =
      path_.round_trip.bound() + kProbeSlack + (asked_promptly_ ? Duration() : ReceivedPackets::kMaxAckDelay);
  if (probes_ == 0) return first;
  const auto jitter = static_cast<int>((static_cast<std::uint64_t>(id_) >> (2 * probes_)) % 256);
  return (first + (first * jitter / 512)) * (1 << probes_);
}

Time Session::probe_deadline() const {
  if (ping_owed_ || (sent_.idle() && heard_ && state_ == State::open)) return kNever;
  return last_elicited_ + std::min(probe_timeout(), context_.dead_timeout / kProbesPerTimeout);
}

// The first ping waits longer than the others, since most silences end by themselves.
Time Session::silence_deadline() const {
  if (!watched_) return after(silent_since_, context_.config.idle_timeout);
  const Time ping = std::max(after(silent_since_, context_.dead_timeout / 4),
                             after(last_elicited_, context_.dead_timeout / kProbesPerTimeout));
  return std::min(ping_owed_ ? kNever : ping, after(silent_since_, patience()));
}

[[gnu::noinline]] Time Session::deadline() const {
  if (state_ == State::candidate) return kNever;
  return std::min({ack_deadline_, pacing_deadline(), sent_.loss_deadline(path_), probe_deadline(),
                   silence_deadline(), after(stalled_since_, patience())});
}

void Session::on_timer() {
  const Time now = context_.now;
  // While this thread was not running it could not have heard the peer, so that time is not silence.
  silent_since_ = std::min(now, silent_since_ + (now - due));
  if (stalled_since_ != kNever) stalled_since_ = std::min(now, stalled_since_ + (now - due));
  if (after(stalled_since_, patience()) <= now) return finish(Status::peer_lost);
  if (state_ == State::doubted) doubted_since_ = std::min(now, doubted_since_ + (now - due));

  if (ack_deadline_ <= now) {
    ack_deadline_ = kNever;
    raise_urge(Urge::now);
  }
  if (pacing_deadline() <= now) {
    held_back_ = false;
    raise_urge(Urge::now);
  }
  SentPackets::Settled settled;
  sent_.detect_losses(path_, now, settled);
  hand_back(settled);
  if (probe_deadline() <= now) probe();
  if (silence_deadline() <= now) check_silence();
  if (state_ == State::doubted && after(doubted_since_, context_.config.peer_timeout) <= now)
    close(Status::wrong_key, wire::Code::closed);
}

void Session::probe() {
  context_.stats.probes_sent.add();
  // A probe that the peer timeout hurried may be sooner than any answer can be, so it is only a ping.
  if (state_ == State::open && !sent_.idle() && context_.now - last_elicited_ >= probe_timeout()) {
    const FrameRange oldest = sent_.oldest();
    path_.mtu.on_missed(oldest.front().packet_bytes);
    context_.user.on_overdue(*this, oldest);
  }
  probes_ = std::min<std::uint8_t>(probes_ + 1, kMaxBackoff);
  ping(probes_ > 2 && after(heard_ ? stalled_since_ : silent_since_, kBadRoute) <= context_.now);
}

// Either direction may be the bad one, so both sides change their route.
void Session::ping(bool unanswered) {
  if (unanswered) change_route();
  unanswered_ = unanswered;
  ping_owed_ = true;
  raise_urge(Urge::now);
}

void Session::check_silence() {
  const Duration silence = context_.now - silent_since_;
  if (state_ != State::open || !heard_ || !sent_.idle() || context_.user.has_work(*this)) {
    if (watch()) return;
    if (silence >= patience()) return finish(Status::peer_lost);
    // Frames in flight have probes of their own.
    ping(sent_.idle() && last_elicited_ >= silent_since_ + (context_.dead_timeout / 4));
  } else if (std::exchange(watched_, false)) {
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
  last_progress_ = context_.user.progress(*this);
  finish(status);
  state_ = State::closing;
  close_reason_ = reason;
  closes_left_ = kCloseTries;
  probes_ = 0;
  ping(/*unanswered=*/false);
  watch();
}

[[gnu::cold, gnu::noinline]] void Session::finish(Status status) {
  stalled_since_ = kNever;
  held_back_ = false;
  const bool had_user = established();
  state_ = State::finished;
  if (!had_user) return;
  FrameList in_flight;
  sent_.take_all(in_flight);
  context_.user.on_lost(*this, in_flight);
  context_.user.on_ended(*this, status);
}

}  // namespace tagwire::transport
