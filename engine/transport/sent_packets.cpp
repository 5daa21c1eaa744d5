// Applies acknowledgements, declares packets lost, and widens the loss thresholds on a path that reorders.
#include "engine/transport/sent_packets.hpp"

namespace tagwire::transport {
namespace {

constexpr std::uint64_t kReorderPackets = 3;
// Keeps the time threshold above the jitter of a polling loop on a path of a few microseconds.
constexpr Duration kMinLossDelay = std::chrono::microseconds(20);
// Each step doubles the threshold in packets, and adds an eighth of a round trip to that in time.
constexpr std::uint8_t kMaxReordering = 7;

}  // namespace

bool SentPackets::on_sent(Congestion& congestion, FrameList& frames, std::size_t bytes, Time now) {
  for (SentFrame& frame : frames) {
    frame.packet = next_number_ - 1;
    frame.sent_at = now;
    frame.packet_bytes = 0;
  }
  frames.front().packet_bytes = static_cast<std::uint32_t>(bytes);
  frames_.splice(frames_.end(), frames);
  in_flight_ += bytes;
  congestion.on_sent(bytes, in_flight_, now);

  since_ack_request_ += bytes;
  if (opens_at(congestion) <= now && since_ack_request_ < congestion.window() / 4) return false;
  since_ack_request_ = 0;
  return true;
}

bool SentPackets::on_ack(RoundTrip& round_trip, Congestion& congestion, const wire::Ack& ack, Time now,
                         Duration unseen, Settled& settled) {
  const std::uint64_t highest = ack.ranges.back().last;
  if (!was_sent(highest)) return false;
  acked_below_ = std::max(acked_below_, highest + 1);
  if (last_lost_ != kNoPacket) review_last_loss(ack);

  std::size_t bytes = 0;
  const SentFrame* newest = nullptr;
  auto cursor = frames_.begin();
  for (const wire::PacketRange range : ack.ranges) {
    while (cursor != frames_.end() && cursor->packet < range.first) ++cursor;
    const auto first = cursor;
    for (; cursor != frames_.end() && cursor->packet <= range.last; ++cursor) {
      if (cursor->packet_bytes == 0) continue;
      newest = &*cursor;
      bytes += newest->packet_bytes;
      ++settled.acked_packets;
      settled.largest_acked = std::max<std::size_t>(settled.largest_acked, newest->packet_bytes);
    }
    settled.acked.splice(settled.acked.end(), frames_, first, cursor);
  }
  in_flight_ -= bytes;

  const bool tells = newest != nullptr && newest->packet >= path_start_;
  if (tells && newest->packet == highest) {
    const Duration whole = now - newest->sent_at;
    round_trip.sample(whole);
    settled.timed = true;
    const auto time = [&](const SentFrame& frame) {
      congestion.on_delay(frame.packet_bytes, frame.sent_at, now - frame.sent_at,
                          std::max(now - frame.sent_at - ack.delay - unseen, Duration::zero()));
    };
    // The oldest shows how long the peer's NIC holds packets back.
    if (const SentFrame& oldest = settled.acked.front(); &oldest != newest && oldest.packet >= path_start_)
      time(oldest);
    time(*newest);
  }
  detect_losses(round_trip, congestion, now, settled);
  if (!tells) return true;

  // The count wraps, and an acknowledgement that was overtaken has a lower one.
  const auto marks =
      static_cast<std::uint32_t>(std::max(static_cast<std::int32_t>(ack.congested - marks_), 0));
  marks_ += marks;
  congestion.on_acked(settled.acked_packets, bytes, marks);
  if (newest->packet >= round_start_) {
    congestion.end_round(now);
    round_start_ = next_number_;
  }
  return true;
}

void SentPackets::review_last_loss(const wire::Ack& ack) {
  if (ack.covers(last_lost_)) {
    reordering_ = std::min<std::uint8_t>(reordering_ + 1, kMaxReordering);
    last_lost_ = kNoPacket;
  } else if (acked_below_ - last_lost_ > kReorderPackets << (kMaxReordering + 1)) {
    last_lost_ = kNoPacket;
  }
}

Time SentPackets::loss_deadline(const RoundTrip& round_trip) const {
  if (!overtaken()) return kNever;
  const Duration longer = std::max(round_trip.latest(), round_trip.smoothed());
  return frames_.front().sent_at + std::max(kMinLossDelay, longer * (9 + reordering_) / 8);
}

void SentPackets::detect_losses(const RoundTrip& round_trip, Congestion& congestion, Time now,
                                Settled& settled) {
  while (overtaken() && (frames_.front().packet + (kReorderPackets << reordering_) < acked_below_ ||
                         loss_deadline(round_trip) <= now)) {
    const FrameRange frames = oldest();
    const SentFrame& first = frames.front();
    if (first.packet >= path_start_) {
      congestion.on_lost(first.sent_at);
      settled.largest_lost = std::max<std::size_t>(settled.largest_lost, first.packet_bytes);
    }
    last_lost_ = first.packet;
    in_flight_ -= first.packet_bytes;
    settled.lost.splice(settled.lost.end(), frames_, frames.begin(), frames.end());
    ++settled.lost_packets;
  }
}

FrameRange SentPackets::oldest() {
  const std::uint64_t packet = frames_.front().packet;
  return {frames_.begin(),
          std::ranges::find_if(frames_, [=](const SentFrame& frame) { return frame.packet != packet; })};
}

void SentPackets::take_all(FrameList& frames) {
  frames.splice(frames.end(), frames_);
  in_flight_ = 0;
}

}  // namespace tagwire::transport
