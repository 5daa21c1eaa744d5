// Authenticates and reads the packets of a session.
#include "engine/transport/session.hpp"

namespace tagwire::transport {
namespace {

using wire::FrameType;

// A session that has sent this many packets is at work, and no longer part of a connection storm.
constexpr std::uint64_t kSettled = 32;

}  // namespace

bool Session::authenticate(const wire::Header& header, Datagrams packets, Opened& opened) {
  const Bytes packet = packets.front();
  const std::size_t path = wire::path_of(header.number);
  const Inflow* inflow = paths_.inflow(path);
  const bool bulk = (header.flags & wire::kBulk) != 0 && agreed(wire::kBulkPackets) && inflow != nullptr;
  if ((inflow == nullptr && !agreed(wire::kPaths)) ||
      !(bulk ? context_.opener.open(receive_key_, inflow->received, header, packets, opened)
             : receive_key_.open(header.number, packet))) {
    context_.stats.dropped_unauthentic.add();
    return false;
  }
  if (inflow == nullptr) inflow = paths_.add_inflow(path);
  if (inflow == nullptr || inflow->received.seen(header.number) || header.number == ~std::uint64_t{0}) {
    (inflow == nullptr ? context_.stats.dropped_no_room : context_.stats.dropped_replayed).add();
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

  Inflow& inflow = *paths_.inflow(wire::path_of(number));
  ReceivedPackets& received = inflow.received;
  bool elicits_ack = false;
  const Verdict verdict = read_frames(from, inflow, opened, elicits_ack);
  const wire::PacketRange numbers{number, number + opened.packets - 1};
  if (from.remote != paths_.first().ends().remote && wire::path_of(number) == 0) [[unlikely]]
    on_other_address(from, numbers.last, opened.flags);
  switch (verdict) {
    case Verdict::accepted: break;
    case Verdict::no_room: return context_.stats.dropped_no_room.add(opened.packets);
    case Verdict::violation:
      context_.stats.protocol_errors.add();
      return close(Status::protocol_error, wire::Code::protocol_error);
  }

  const bool in_order = received.record(numbers, context_.now - context_.unseen);
  if (!elicits_ack) return;
  if (congestion_mark) received.count_congestion_marks(opened.packets);
  if ((opened.flags & wire::kUnanswered) != 0 && context_.unseen < SourcePortPicker::kPatience / 2)
    change_route(paths_.way_back(inflow));
  if ((opened.flags & wire::kAckNow) == 0 && in_order && !congestion_mark)
    return received.owe_ack_soon(context_.now);
  received.owe_ack_now();
  raise_urge(Urge::can_wait);
}

Verdict Session::read_frames(const AddressPair& from, Inflow& inflow, const Opened& opened,
                             bool& elicits_ack) {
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
      elicits_ack |= read_optional(from, inflow, opened.flags, frame);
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
[[gnu::noinline]] bool Session::read_optional(const AddressPair& from, Inflow& inflow, std::uint8_t flags,
                                              const wire::Frame& frame) {
  const auto is = [&](FrameType type, std::uint64_t feature) {
    return frame.type == type && agreed(feature);
  };
  if (is(FrameType::advice, wire::kAdvice)) {
    Path* const path = paths_.find(frame.flags % wire::kMaxPaths);
    if (const auto advice = wire::read_advice(frame.payload); advice && path != nullptr)
      path->congestion.on_advice(*advice, context_.now);
    return false;
  }
  if (is(FrameType::key_proof, wire::kKeyProofs)) {
    read_key_proof(frame);
    return false;
  }
  if (is(FrameType::echo, wire::kPaths)) {
    if (established() && finder_.read_echo(frame.payload)) raise_urge(Urge::now);
    return false;
  }
  if (is(FrameType::key_query, wire::kKeyProofs)) {
    membership_.on_query();
  } else if (is(FrameType::report, wire::kAdvice)) {
    // One counts for each acknowledgement, however many a peer packs together.
    if (!std::exchange(inflow.owes_advice, true))
      context_.advisor.on_report(id_, wire::read_report(frame.payload).value_or(0), context_.now);
  } else if (is(FrameType::addresses, wire::kPaths)) {
    if (established()) finder_.read_addresses(frame.payload);
  } else if (is(FrameType::check, wire::kPaths)) {
    if (!established() || !finder_.read_check(from, flags, inflow, frame.payload)) return false;
    raise_urge(Urge::now);
  } else {
    read_validation(from, frame);
  }
  return true;
}

[[gnu::cold, gnu::noinline]] void Session::read_key_proof(const wire::Frame& frame) {
  if (state_ != State::doubted) return;
  if (!membership_.read_proofs(frame.payload, context_.config.credentials))
    return close(Status::wrong_key, wire::Code::closed);
  state_ = State::open;
  paths_.for_each([](Path& path) { path.probes.reset(); });
  raise_urge(Urge::now);
}

// A packet that was overtaken may be from where the peer was before.
[[gnu::noinline]] void Session::on_other_address(const AddressPair& from, std::uint64_t number,
                                                 std::uint8_t flags) {
  if (!agreed(wire::kMigration) || (flags & wire::kFromSparePort) != 0 ||
      !paths_.inflow(0)->received.is_newest(number) || !established() ||
      !validator_.may_challenge(context_.now))
    return;
  if (!context_.config.credentials.allows(remote_.public_key, from.remote.ip))
    return context_.instruments.refusals.note(from.remote.ip, Status::not_allowed);
  validator_.challenge(from, crypto::random_number(context_.config.entropy),
                       context_.now + paths_.first().round_trip.bound() + ProbeTimer::kSlack);
  raise_urge(Urge::now);
}

[[gnu::cold, gnu::noinline]] void Session::read_validation(const AddressPair& from,
                                                           const wire::Frame& frame) {
  const auto body = wire::read_check(frame.payload);
  if (!agreed(wire::kMigration) || !established() || !body) return;
  Path& path = paths_.first();
  // A challenge comes from where we sent to. From elsewhere, it is a third host's, which passes it on to
  // put itself between us.
  if (frame.type == FrameType::challenge && from.remote == path.ends().remote) {
    validator_.on_challenge(from, body->token);
    context_.catch_up();
    // Another link has another MTU.
    from.link == path.ends().link ? path.leave_from(from)
                                  : path.move_to(from, context_.datagram_for(remote_, from));
    raise_urge(Urge::now);
  } else if (frame.type == FrameType::answer && validator_.on_answer(from, body->token) &&
             context_.config.credentials.allows(remote_.public_key, from.remote.ip)) {
    context_.catch_up();
    path.move_to(from, context_.datagram_for(remote_, from));
    context_.moved.erase(*this);
    context_.moved.insert(*this, from.remote.ip.hash(), from.remote.port);
    context_.stats.migrations.add();
    // The answer to this shows what was lost on the old path.
    ping(path, /*unanswered=*/false);
  }
}

[[gnu::noinline, gnu::flatten]] Verdict Session::read_ack(const wire::Frame& frame) {
  std::array<wire::PacketRange, wire::Ack::kMaxRanges> ranges;
  const auto ack = wire::read_ack(frame.payload, ranges);
  Path* const found = ack ? paths_.find(wire::path_of(ack->ranges.back().last)) : nullptr;
  SentPackets::Settled settled;
  context_.catch_up();
  if (!ack || found == nullptr ||
      !found->sent.on_ack(*ack, context_.now, context_.unseen, settled, context_.lesson))
    return Verdict::violation;
  Path& path = *found;
  // Where requests and replies alternate, the reply should not wait for this.
  if (settled.acked_packets == 1 && path.sent.idle() && !path.held_back() && path.round_trip.measured() &&
      path.id() == 0) {
    context_.learner = this;
  } else {
    learn(path, settled);
  }
  path.on_ack(*ack, context_.now, settled);
  finder_.on_ack(*ack);
  if (!settled.acked.empty()) {
    paths_.idle() && settled.lost.empty() ? liveness_.on_nothing_in_flight()
                                          : liveness_.on_frames_acked(context_.now);
    if (finder_.review_is_due()) review_paths();
  }
  if (settled.mtu_fell) context_.stats.mtu_fallbacks.add();
  if ((paths_.waits_for(path) || (path.mtu.wants_probe() && path.live())) && state_ == State::open)
    raise_urge(Urge::now);
  hand_back(path, settled);
  return Verdict::accepted;
}

// Applies the context's lesson.
[[gnu::noinline, gnu::flatten]] void Session::learn(Path& path, SentPackets::Settled& settled) {
  if (paths_.several() && context_.lesson.ends_round)
    path.congestion.set_rate_beside(paths_.rate_beside(path));
  path.sent.learn(path.round_trip, path.congestion, context_.lesson, settled);
  if (context_.lesson.newest.bytes == 0) return;
  context_.instruments.round_trips.record(path.round_trip.latest());
  traffic_.round_trip = path.round_trip.smoothed();
}

[[gnu::cold, gnu::noinline]] void Session::read_close(const wire::Frame& frame) {
  if (!established()) return finish(Status::closed);
  const auto code = static_cast<wire::Code>(frame.id);
  const Status reason = code == wire::Code::ok ? Status::peer_closed : wire::status_of(code);
  if (code == wire::Code::restart && agreed(wire::kRestarts)) {
    close(Status::peer_closed, code);
  } else {
    close(code == wire::Code::idle ? Status::ok : reason, wire::Code::closed);
  }
  farewell_.tries_left = 1;
}

}  // namespace tagwire::transport
