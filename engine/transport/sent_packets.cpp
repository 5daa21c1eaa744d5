#include "engine/transport/sent_packets.hpp"

namespace tagwire::transport {
namespace {

// Keeps the time threshold above the jitter of a polling loop on a path of a few microseconds.
constexpr Duration kMinLossDelay = std::chrono::microseconds(20);

}  // namespace

bool SentPackets::on_sent(FrameList& frames, std::size_t bytes, Time now) {
  for (SentFrame& frame : frames) {
    frame.packet = next_number_ - 1;
    frame.sent_at = now;
    frame.packet_bytes = 0;
  }
  frames.front().packet_bytes = static_cast<std::uint32_t>(bytes);
  frames_.splice(frames_.end(), frames);
  in_flight_ += bytes;

  since_ack_request_ += bytes;
  if (window_open() && since_ack_request_ < congestion_.window() / 4) return false;
  since_ack_request_ = 0;
  return true;
}

bool SentPackets::on_ack(const wire::Ack& ack, Time now, Settled& settled) {
  const std::uint64_t highest = ack.ranges.back().last;
  if (!was_sent(highest)) return false;
  acked_below_ = std::max(acked_below_, highest + 1);

  std::size_t bytes = 0;
  auto cursor = frames_.begin();
  for (const wire::PacketRange range : ack.ranges) {
    while (cursor != frames_.end() && cursor->packet < range.first) ++cursor;
    const auto first = cursor;
    for (; cursor != frames_.end() && cursor->packet <= range.last; ++cursor) bytes += cursor->packet_bytes;
    settled.acked.splice(settled.acked.end(), frames_, first, cursor);
  }

  if (bytes > 0) {
    const SentFrame& newest = settled.acked.back();
    if (newest.packet == highest) round_trip_.sample(now - newest.sent_at, ack.delay);
    congestion_.on_acked(bytes, in_flight_);
    in_flight_ -= bytes;
  }
  detect_losses(now, settled);
  return true;
}

Time SentPackets::loss_deadline() const {
  if (!overtaken()) return kNever;
  const Duration round_trip = std::max(round_trip_.latest(), round_trip_.smoothed());
  return frames_.front().sent_at + std::max(kMinLossDelay, round_trip * 9 / 8);
}

void SentPackets::detect_losses(Time now, Settled& settled) {
  while (overtaken() && (frames_.front().packet + kReorderPackets < acked_below_ || loss_deadline() <= now)) {
    congestion_.on_lost(frames_.front().sent_at, now);
    take_oldest(settled.lost);
    ++settled.lost_packets;
  }
}

void SentPackets::take_oldest(FrameList& frames) {
  if (idle()) return;
  const SentFrame& oldest = frames_.front();
  in_flight_ -= oldest.packet_bytes;
  const auto end =
      std::ranges::find_if(frames_, [&](const SentFrame& frame) { return frame.packet != oldest.packet; });
  frames.splice(frames.end(), frames_, frames_.begin(), end);
}

void SentPackets::take_all(FrameList& frames) {
  frames.splice(frames.end(), frames_);
  in_flight_ = 0;
}

}  // namespace tagwire::transport
