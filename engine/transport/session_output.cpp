// Fills and seals the packets of a session.
#include "engine/transport/session.hpp"

namespace tagwire::transport {
namespace {

using wire::FrameType;
using Owed = ProbeTimer::Owed;

// What may go with one `ack`, or after the last: advice, key proofs, an echo, and a probe with addresses.
constexpr std::size_t kBesideAck = 28 + 68 + (2 * wire::kPairFrameSize) + wire::Addresses::kLongest + 16;

void write_progress(PacketBuilder& packet, Progress progress) {
  packet.cursor =
      wire::write_pair(packet.cursor, FrameType::progress, 0, progress.next_request, progress.credit_limit);
}

bool has_room_for_ack(const PacketBuilder& packet) {
  return packet.room() >= kBesideAck + wire::Ack::size_for(2);
}

}  // namespace

Outgoing Session::write_packets(Bursts bursts, std::size_t most) {
  if (validator_.has_message()) [[unlikely]]
    return write_validation(bursts);
  return paths_.several() ? write_on_several(bursts, most) : write_turn({&paths_.first()}, bursts, most);
}

[[gnu::noinline, gnu::flatten]] Outgoing Session::write_on_several(Bursts bursts, std::size_t most) {
  Turn turn{.path = &paths_.lead(), .is_errand = true};
  if (established()) {
    turn = paths_.next_turn(bursts, state_ == State::open, context_.now, context_.stats.window_stalls);
  } else if (Path* next =
                 paths_.find_if([](const Path& path) { return path.probes.owed != Owed::nothing; })) {
    turn.path = next;
  }
  if (turn.path == nullptr) return {};
  turn.path->sent.skip_to(send_key_.epoch());
  const Outgoing outgoing = write_turn(turn, bursts, most);
  if (outgoing && (turn.is_errand || (turn.has_room && turn.path->held_back()))) urge_ = Urge::now;
  return outgoing;
}

Outgoing Session::write_turn(const Turn& turn, Bursts bursts, std::size_t most) {
  Path& path = *turn.path;
  if (bursts[path.ends().link] == nullptr) return {};
  Burst& burst = *bursts[path.ends().link];
  burst.limit(most);
  Outgoing outgoing{&path.ends(), path.ports.port(), agreed(wire::kSendApart), path.id() != 0};
  if (path.standing.owes_check) [[unlikely]] {
    outgoing = write_check(path, burst);
  } else if (path.mtu.wants_probe() && liveness_.heard() && state_ == State::open && path.live()) {
    write_mtu_probe(path, burst);
  } else {
    for (;; context_.catch_up()) {
      write_packet(turn, bursts, burst);
      if (urge_ != Urge::now || !burst.fits(path.mtu.datagram())) break;
    }
  }
  traffic_.packets_sent += burst.size();
  traffic_.bytes_sent += burst.bytes();
  path.bytes_sent += burst.bytes();
  return burst.size() > 0 ? outgoing : Outgoing{};
}

// Paths share a key, which must protect no more than it does on one.
std::uint64_t Session::packets_per_key() const {
  constexpr std::uint64_t kShare = (std::uint64_t{1} << crypto::KeyChain::kEpochShift) / wire::kMaxPaths;
  return paths_.several() ? std::min(context_.packets_per_key, kShare) : context_.packets_per_key;
}

void Session::write_packet(const Turn& turn, Bursts bursts, Burst& burst) {
  Path& path = *turn.path;
  urge_ = Urge::none;
  PacketBuilder packet(wire::room_for_frames({burst.next(), path.mtu.datagram()}));
  const Owed owed = std::exchange(path.probes.owed, Owed::nothing);
  // If both sides change their route at each probe, only the probes may get through.
  if (owed == Owed::unanswered_probe) [[unlikely]] {
    paths_.for_each_inflow([&](Inflow& inflow) {
      if (&paths_.way_back(inflow) == &path) inflow.received.report_again();
    });
  }
  write_frames(turn, bursts, packet, owed != Owed::nothing);
  if (!packet.run.empty()) return write_run(path, burst, packet);
  if (packet.reliable.empty() && urge_ == Urge::none && paths_.idle()) liveness_.on_nothing_in_flight();
  if (packet.empty()) return;

  const std::size_t size = static_cast<std::size_t>(packet.cursor - burst.next()) + wire::kAuthTagSize;
  const std::uint64_t number = path.sent.take_number(packets_per_key());
  if (!packet.reliable.empty()) {
    packet.ack_now |= path.sent.on_sent(path.congestion, packet.reliable, size, context_.now);
    path.probes.on_frames_sent(context_.now, packet.ack_now);
    liveness_.on_frames_sent(context_.now);
  }
  if (packet.has_data) context_.stats.data_packets_sent.add();
  if (packet.resends) context_.stats.packets_resent.add();

  const std::uint8_t flags =
      (packet.ack_now ? wire::kAckNow : 0) | (owed == Owed::unanswered_probe ? wire::kUnanswered : 0);
  seal(burst.add(size), header_for(number, path.ports.port(), flags), packet.insert);
}

[[gnu::noinline, gnu::flatten]] void Session::write_run(Path& path, Burst& burst, PacketBuilder& packet) {
  const std::size_t payload = packet.run.size();
  const std::size_t count = (payload + packet.stride() - 1) / packet.stride();
  const std::uint64_t number = path.sent.take_number(packets_per_key());
  SentPackets::Asking asking = path.sent.on_run_sent(path.congestion, packet.reliable.front(), count,
                                                     std::min(payload, packet.stride()) + wire::kBulkOverhead,
                                                     payload + (count * wire::kBulkOverhead), context_.now);
  asking.last |= packet.ack_now || asking.within == count;
  path.probes.on_frames_sent(context_.now, asking.last);
  liveness_.on_frames_sent(context_.now);
  context_.stats.data_packets_sent.add(count);
  seal_run(send_key_.key_for(number), header_for(number, path.ports.port(), wire::kBulk), asking, packet,
           burst, context_.instruments.watcher);
}

// It leaves from the endpoint's own port, since the peer is to tell where this side can be reached. It is
// dropped if its link is behind.
[[gnu::cold, gnu::noinline]] Outgoing Session::write_validation(Bursts bursts) {
  const PathValidator::Message& message = validator_.pop_message();
  urge_ = Urge::now;
  if (bursts[message.to.link] == nullptr) return {};
  const Bytes packet =
      bursts[message.to.link]->add(wire::kHeaderSize + wire::kPairFrameSize + wire::kAuthTagSize);
  wire::write_pair(wire::room_for_frames(packet).data(), message.type, 0, message.token, 0);
  SentPackets& sent = paths_.first().sent;
  sent.skip_to(send_key_.epoch());
  seal(packet, header_for(sent.take_number(packets_per_key()), 0, 0));
  return {&message.to};
}

[[gnu::cold, gnu::noinline]] Outgoing Session::write_check(Path& path, Burst& burst) {
  const Bytes packet = burst.add(wire::kHeaderSize + wire::kPairFrameSize + wire::kAuthTagSize);
  const std::uint8_t port = finder_.write_check(path, wire::room_for_frames(packet).data());
  urge_ = Urge::now;
  seal(packet, header_for(path.sent.take_number(packets_per_key()), port, wire::kAckNow));
  return {&path.ends(), port, /*apart=*/true, /*beside=*/true};
}

[[gnu::cold, gnu::noinline]] void Session::write_mtu_probe(Path& path, Burst& burst) {
  constexpr std::size_t kShortest = wire::kHeaderSize + (2 * wire::kFrameHeaderSize) + wire::kAuthTagSize;
  const Bytes packet = burst.add(std::max(path.mtu.probe_size(), kShortest));
  std::byte* out = wire::write_frame_header(wire::room_for_frames(packet).data(), FrameType::ping, 0, 0);
  out = wire::write_frame_header(out, FrameType::padding, 0, packet.size() - kShortest);
  std::fill_n(out, packet.size() - kShortest, std::byte{0});

  const std::uint64_t number = path.sent.take_number(packets_per_key());
  path.mtu.on_probe_sent(number, context_.now);
  urge_ = Urge::now;
  seal(packet, header_for(number, path.ports.port(), wire::kAckNow));
}

wire::Header Session::header_for(std::uint64_t number, std::uint8_t port, std::uint8_t flags) const {
  if (port != 0 && agreed(wire::kMigration | wire::kPaths)) flags |= wire::kFromSparePort;
  return {wire::PacketType::data, flags, remote_.parameters.session, number};
}

void Session::seal(Bytes packet, const wire::Header& header, crypto::Insert insert) {
  wire::write_header(packet.data(), header);
  if (context_.instruments.watcher != nullptr) {
    insert.settle();
    context_.instruments.watcher->reveal(packet);
  }
  send_key_.key_for(header.number).seal(header.number, packet, insert);
}

void Session::write_frames(const Turn& turn, Bursts bursts, PacketBuilder& packet, bool probing) {
  Path& path = *turn.path;
  if (state_ != State::open) [[unlikely]] {
    if (state_ == State::doubted) write_key_query(path, bursts, packet, probing);
    if (state_ == State::closing && probing) write_close(path, packet);
    return;
  }

  write_acks(path, bursts, packet, /*with_progress=*/probing && !path.sent.any_acked());
  if (probing && finder_.owes_addresses()) [[unlikely]]
    packet.cursor = finder_.write_addresses(packet.cursor, path.sent.next_number(packets_per_key()));

  const bool window_open = turn.has_room && path.try_window(context_.now, context_.stats.window_stalls);
  // A report leaves no room for a probe's copy of a full packet. The first probe needs that room. Later ones
  // are better short, since a full queue is then the likely cause.
  if (probing ? path.probes.count() > 1 && !path.sent.idle() : path.congestion.wants_advice() && window_open)
    ask_for_advice(path, packet);
  packet.takes_rows = agreed(wire::kRows);
  if (packet.empty() && window_open && !probing && agreed(wire::kBulkPackets)) {
    const std::size_t size = path.mtu.datagram();
    packet.run_packets = path.sent.longest_run(path.congestion, size, bursts[path.ends().link]->room(size),
                                               packets_per_key(), context_.now);
  }
  if (turn.fills && liveness_.heard() && context_.user.fill(*this, packet, probing || window_open)) {
    urge_ = Urge::now;
    if (context_.config.joins && !agreed(wire::kSendApart) && packet.has_data) packet.pad();
  }
  if (!probing) return;
  if (packet.reliable.empty()) packet.cursor = wire::write_frame_header(packet.cursor, FrameType::ping, 0, 0);
  packet.ack_now = true;
  path.probes.on_probe_sent(context_.now);
}

[[gnu::noinline]] void Session::ask_for_advice(Path& path, PacketBuilder& packet) const {
  const std::uint64_t rate = path.congestion.take_report();
  if (agreed(wire::kAdvice)) {
    packet.cursor = wire::write_report(packet.cursor, rate);
  } else {
    // The peer will give none, but its time of day is likely to be close to ours.
    path.congestion.on_advice({.clock = context_.advisor.clock(context_.now)}, context_.now);
  }
}

// Echoes go last, since the peer judges them by what the acknowledgements have told it.
void Session::write_acks(const Path& path, Bursts bursts, PacketBuilder& packet, bool with_progress) {
  if (with_progress) write_progress(packet, context_.user.progress(*this));
  std::optional<wire::Check> echo;
  paths_.for_each_inflow([&](Inflow& inflow) {
    if (!inflow.received.owes_ack() || (paths_.several() && !paths_.leads_back(inflow, path, bursts))) return;
    if (!std::exchange(with_progress, true)) write_progress(packet, context_.user.progress(*this));
    if (has_room_for_ack(packet) && !(echo && inflow.owed_echo)) {
      if (inflow.owed_echo) echo = std::exchange(inflow.owed_echo, {});
      write_ack(inflow, path, packet);
    }
    if (inflow.received.ack_is_due()) urge_ = Urge::now;
  });
  if (echo) packet.cursor = wire::write_pair(packet.cursor, FrameType::echo, 0, echo->token, echo->stamp);
}

void Session::write_ack(Inflow& inflow, const Path& path, PacketBuilder& packet) {
  const std::size_t most_ranges = (packet.room() - kBesideAck - wire::Ack::size_for(0)) / 8;
  if (inflow.owes_advice) [[unlikely]] {
    packet.cursor = wire::write_advice(packet.cursor, inflow.received.path(),
                                       context_.advisor.advice(id_, context_.now, path.mtu.datagram()));
    inflow.owes_advice = false;
  }
  if (membership_.owes_proofs()) [[unlikely]]
    packet.cursor = membership_.write_proofs(packet.cursor, context_.config.credentials);
  packet.cursor = inflow.received.write_ack(packet.cursor, most_ranges, context_.now);
}

// The query takes the place of a probe's ping, so it is repeated until it is answered.
[[gnu::cold, gnu::noinline]] void Session::write_key_query(Path& path, Bursts bursts, PacketBuilder& packet,
                                                           bool probing) {
  write_acks(path, bursts, packet, /*with_progress=*/probing);
  if (!probing) return;
  packet.cursor = wire::write_frame_header(packet.cursor, FrameType::key_query, 0, 0);
  packet.ack_now = true;
  path.probes.on_probe_sent(context_.now);
}

// Each `close` repeats what has arrived, so that the peer does not fail operations that succeeded.
[[gnu::cold, gnu::noinline]] void Session::write_close(Path& path, PacketBuilder& packet) {
  write_progress(packet, farewell_.progress);
  paths_.for_each_inflow([&](Inflow& inflow) {
    inflow.received.report_again();
    if (!inflow.received.empty() && has_room_for_ack(packet)) write_ack(inflow, path, packet);
  });
  packet.cursor =
      wire::write_pair(packet.cursor, FrameType::close, 0, static_cast<std::uint64_t>(farewell_.reason), 0);
  path.probes.on_probe_sent(context_.now);
  if (--farewell_.tries_left == 0) state_ = State::finished;
}

}  // namespace tagwire::transport
