// Fills and seals the packets of a session.
#include "engine/transport/session.hpp"

namespace tagwire::transport {
namespace {

using wire::FrameType;
using Owed = ProbeTimer::Owed;

void write_progress(PacketBuilder& packet, Progress progress) {
  packet.cursor =
      wire::write_pair(packet.cursor, FrameType::progress, 0, progress.next_request, progress.credit_limit);
}

}  // namespace

Outgoing Session::write_packets(Burst& burst) {
  Outgoing outgoing{&path_.ends(), path_.ports.port(), agreed(wire::kSendApart)};
  if (validator_.has_message()) {
    outgoing.to = &write_validation(burst);
    outgoing.source_port = 0;
  } else if (path_.mtu.wants_probe() && liveness_.heard() && state_ == State::open) {
    write_mtu_probe(burst);
  } else {
    for (;; context_.catch_up()) {
      write_packet(burst);
      if (urge_ != Urge::now || !burst.fits(path_.mtu.datagram())) break;
    }
  }
  traffic_.packets_sent += burst.size();
  traffic_.bytes_sent += burst.bytes();
  return burst.size() > 0 ? outgoing : Outgoing{};
}

void Session::write_packet(Burst& burst) {
  urge_ = Urge::none;
  PacketBuilder packet(wire::room_for_frames({burst.next(), path_.mtu.datagram()}));
  const Owed owed = std::exchange(path_.probes.owed, Owed::nothing);
  write_frames(packet, burst, owed != Owed::nothing);
  if (!packet.run.empty()) return write_run(burst, packet);
  if (path_.sent.idle() && packet.reliable.empty() && urge_ == Urge::none) liveness_.on_nothing_in_flight();
  if (packet.empty()) return;

  const std::size_t size = static_cast<std::size_t>(packet.cursor - burst.next()) + wire::kAuthTagSize;
  const std::uint64_t number = path_.sent.take_number(context_.packets_per_key);
  if (!packet.reliable.empty()) {
    packet.ack_now |= path_.sent.on_sent(path_.congestion, packet.reliable, size, context_.now);
    path_.probes.on_frames_sent(context_.now, packet.ack_now);
    liveness_.on_frames_sent(context_.now);
  }
  if (packet.has_data) context_.stats.data_packets_sent.add();
  if (packet.resends) context_.stats.packets_resent.add();

  const std::uint8_t flags =
      (packet.ack_now ? wire::kAckNow : 0) | (owed == Owed::unanswered_probe ? wire::kUnanswered : 0);
  seal(burst.add(size), header_for(number, flags), packet.insert);
}

[[gnu::noinline, gnu::flatten]] void Session::write_run(Burst& burst, PacketBuilder& packet) {
  const std::size_t payload = packet.run.size();
  const std::size_t count = (payload + packet.stride() - 1) / packet.stride();
  const std::uint64_t number = path_.sent.take_number(context_.packets_per_key);
  SentPackets::Asking asking =
      path_.sent.on_run_sent(path_.congestion, packet.reliable.front(), count,
                             std::min(payload, packet.stride()) + wire::kBulkOverhead,
                             payload + (count * wire::kBulkOverhead), context_.now);
  asking.last |= packet.ack_now || asking.within == count;
  path_.probes.on_frames_sent(context_.now, asking.last);
  liveness_.on_frames_sent(context_.now);
  context_.stats.data_packets_sent.add(count);
  seal_run(send_key_.key_for(number), header_for(number, wire::kBulk), asking, packet, burst,
           context_.instruments.watcher);
}

// It leaves from the endpoint's own port, since the peer is to tell where this side can be reached.
[[gnu::cold, gnu::noinline]] const AddressPair& Session::write_validation(Burst& burst) {
  const PathValidator::Message& message = validator_.pop_message();
  const Bytes packet = burst.add(wire::kHeaderSize + wire::kPairFrameSize + wire::kAuthTagSize);
  wire::write_pair(wire::room_for_frames(packet).data(), message.type, 0, message.token, 0);
  seal(packet, {wire::PacketType::data, 0, remote_.parameters.session,
                path_.sent.take_number(context_.packets_per_key)});
  urge_ = Urge::now;
  return message.to;
}

[[gnu::cold, gnu::noinline]] void Session::write_mtu_probe(Burst& burst) {
  constexpr std::size_t kShortest = wire::kHeaderSize + (2 * wire::kFrameHeaderSize) + wire::kAuthTagSize;
  const Bytes packet = burst.add(std::max(path_.mtu.probe_size(), kShortest));
  std::byte* out = wire::write_frame_header(wire::room_for_frames(packet).data(), FrameType::ping, 0, 0);
  out = wire::write_frame_header(out, FrameType::padding, 0, packet.size() - kShortest);
  std::fill_n(out, packet.size() - kShortest, std::byte{0});

  const std::uint64_t number = path_.sent.take_number(context_.packets_per_key);
  path_.mtu.on_probe_sent(number, context_.now);
  urge_ = Urge::now;
  seal(packet, header_for(number, wire::kAckNow));
}

wire::Header Session::header_for(std::uint64_t number, std::uint8_t flags) const {
  if (path_.ports.port() != 0 && agreed(wire::kMigration)) flags |= wire::kFromSparePort;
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

void Session::write_frames(PacketBuilder& packet, const Burst& burst, bool probing) {
  if (state_ != State::open) [[unlikely]] {
    if (state_ == State::doubted) write_key_query(packet, probing);
    if (state_ == State::closing && probing) write_close(packet);
    return;
  }

  if (path_.received.owes_ack() || (probing && !path_.sent.any_acked()))
    write_progress(packet, context_.user.progress(*this));
  if (path_.received.owes_ack()) write_ack(packet);

  const bool window_open = path_.try_window(context_.now, context_.stats.window_stalls);
  // A report leaves no room for a probe's copy of a full packet. The first probe needs that room. Later ones
  // are better short, since a full queue is then the likely cause.
  if (probing ? path_.probes.count() > 1 && !path_.sent.idle()
              : path_.congestion.wants_advice() && window_open)
    ask_for_advice(packet);
  packet.takes_rows = agreed(wire::kRows);
  if (packet.empty() && window_open && !probing && agreed(wire::kBulkPackets)) {
    const std::size_t size = path_.mtu.datagram();
    packet.run_packets = path_.sent.longest_run(path_.congestion, size, burst.room(size),
                                                context_.packets_per_key, context_.now);
  }
  if (liveness_.heard() && context_.user.fill(*this, packet, probing || window_open)) {
    urge_ = Urge::now;
    if (context_.config.joins && !agreed(wire::kSendApart) && packet.has_data) packet.pad();
  }
  if (!probing) return;
  if (packet.reliable.empty()) packet.cursor = wire::write_frame_header(packet.cursor, FrameType::ping, 0, 0);
  packet.ack_now = true;
  path_.probes.on_probe_sent(context_.now);
}

[[gnu::noinline]] void Session::ask_for_advice(PacketBuilder& packet) {
  const std::uint64_t rate = path_.congestion.take_report();
  if (agreed(wire::kAdvice)) {
    packet.cursor = wire::write_report(packet.cursor, rate);
  } else {
    // The peer will give none, but its time of day is likely to be close to ours.
    path_.congestion.on_advice({.clock = context_.advisor.clock(context_.now)}, context_.now);
  }
}

void Session::write_ack(PacketBuilder& packet) {
  if (path_.owes_advice) [[unlikely]] {
    packet.cursor =
        wire::write_advice(packet.cursor, context_.advisor.advice(context_.now, path_.mtu.datagram()));
    path_.owes_advice = false;
  }
  if (membership_.owes_proofs()) [[unlikely]]
    packet.cursor = membership_.write_proofs(packet.cursor, context_.config.credentials);
  packet.cursor = path_.received.write_ack(packet.cursor, context_.now);
}

// The query takes the place of a probe's ping, so it is repeated until it is answered.
[[gnu::cold, gnu::noinline]] void Session::write_key_query(PacketBuilder& packet, bool probing) {
  if (path_.received.owes_ack() || probing) write_progress(packet, context_.user.progress(*this));
  if (path_.received.owes_ack()) write_ack(packet);
  if (!probing) return;
  packet.cursor = wire::write_frame_header(packet.cursor, FrameType::key_query, 0, 0);
  packet.ack_now = true;
  path_.probes.on_probe_sent(context_.now);
}

// Each `close` repeats what has arrived, so that the peer does not fail operations that succeeded.
[[gnu::cold, gnu::noinline]] void Session::write_close(PacketBuilder& packet) {
  write_progress(packet, farewell_.progress);
  path_.received.report_all();
  if (!path_.received.empty()) write_ack(packet);
  packet.cursor =
      wire::write_pair(packet.cursor, FrameType::close, 0, static_cast<std::uint64_t>(farewell_.reason), 0);
  path_.probes.on_probe_sent(context_.now);
  if (--farewell_.tries_left == 0) state_ = State::finished;
}

}  // namespace tagwire::transport
