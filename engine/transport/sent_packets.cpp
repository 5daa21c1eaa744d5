// Applies acknowledgements, declares packets lost, and waits longer for them on a path that reorders.
#include "engine/transport/sent_packets.hpp"

namespace tagwire::transport {
namespace {

constexpr std::uint64_t kReorderPackets = 3;
// Keeps the time threshold above the jitter of a polling loop on a path of a few microseconds.
constexpr Duration kMinLossDelay = std::chrono::microseconds(20);
// A packet is waited for up to a round trip longer than the others, or up to this long.
constexpr Duration kLongestReordering = std::chrono::milliseconds(1);

}  // namespace

std::size_t SentPackets::longest_run(const Congestion& congestion, std::size_t size, std::size_t room,
                                     std::uint64_t per_epoch, Time now) const {
  // The packet that reaches one of these limits may pass it.
  const std::size_t wanted =
      std::min({congestion.window() - in_flight_, congestion.window() / 4, congestion.unpaced(now)});
  const std::uint64_t numbers = std::min(per_epoch, kWithinEpoch + 1);
  return std::min(std::min(std::max<std::size_t>(wanted, 1) + size - 1, room) / size,
                  numbers - std::min(numbers - 1, next_number_ & kWithinEpoch));
}

bool SentPackets::on_sent(Congestion& congestion, FrameList& frames, std::size_t bytes, Time now) {
  for (SentFrame& frame : frames) {
    frame.packet = next_number_ - 1;
    frame.sent_at = now;
    frame.packet_bytes = 0;
  }
  frames.front().packet_bytes = static_cast<std::uint16_t>(bytes);
  frames_.splice(frames_.end(), frames);
  if (count_sent(congestion, bytes, now) && since_ack_request_ < congestion.window() / 4) return false;
  since_ack_request_ = 0;
  return true;
}

SentPackets::Asking SentPackets::on_run_sent(Congestion& congestion, SentFrame& run, std::size_t packets,
                                             std::size_t first_bytes, std::size_t bytes, Time now) {
  run.packet = next_number_ - 1;
  run.sent_at = now;
  run.packet_bytes = static_cast<std::uint16_t>(first_bytes);
  run.later_packets = static_cast<std::uint16_t>(packets - 1);
  run.later_bytes = static_cast<std::uint32_t>(bytes - first_bytes);
  next_number_ += run.later_packets;
  unlist<SentFrame>(run);
  frames_.push_back(run);

  const std::size_t quarter = congestion.window() / 4;
  const std::size_t until_quarter = quarter - std::min(quarter - 1, since_ack_request_);
  Asking asking{.last = !count_sent(congestion, bytes, now)};
  if (until_quarter <= bytes) {
    asking.within = (until_quarter + first_bytes - 1) / first_bytes;
    since_ack_request_ = bytes - std::min(bytes, asking.within * first_bytes);
  }
  if (asking.last) since_ack_request_ = 0;
  return asking;
}

// The packets from the number `at` on get a record of their own.
[[gnu::noinline]] void SentPackets::split(SentFrame& run, std::uint64_t at) {
  const std::size_t kept = at - run.packet;
  const std::size_t moved_bytes = run.bytes() - (kept * run.packet_bytes);
  SentFrame& rest = splitter_.split(run, kept * (run.packet_bytes - wire::kBulkOverhead));
  rest.packet = at;
  rest.sent_at = run.sent_at;
  rest.packet_bytes = static_cast<std::uint16_t>(std::min<std::size_t>(run.packet_bytes, moved_bytes));
  rest.later_packets = static_cast<std::uint16_t>(run.later_packets - kept);
  rest.later_bytes = static_cast<std::uint32_t>(moved_bytes - rest.packet_bytes);
  run.later_packets = static_cast<std::uint16_t>(kept - 1);
  run.later_bytes -= static_cast<std::uint32_t>(moved_bytes);
  frames_.insert(std::next(frames_.iterator_to(run)), rest);
}

// Returns whether more may go now.
bool SentPackets::count_sent(Congestion& congestion, std::size_t bytes, Time now) {
  in_flight_ += bytes;
  since_ack_request_ += bytes;
  congestion.on_sent(bytes, in_flight_, now);
  return opens_at(congestion) <= now;
}

bool SentPackets::on_ack(const wire::Ack& ack, Time now, Duration unseen, Settled& settled, Lesson& lesson) {
  const std::uint64_t highest = ack.ranges.back().last;
  if (!was_sent(highest)) return false;
  const std::uint64_t passed = std::exchange(acked_below_, std::max(acked_below_, highest + 1));

  std::size_t bytes = 0;
  const SentFrame* newest = nullptr;
  auto cursor = frames_.begin();
  for (const wire::PacketRange range : ack.ranges) {
    for (; cursor != frames_.end() && cursor->packet < range.first; ++cursor) {
      if (cursor->last_packet() >= range.first) split(*cursor, range.first);
    }
    const auto first = cursor;
    for (; cursor != frames_.end() && cursor->packet <= range.last; ++cursor) {
      if (cursor->packet_bytes == 0) continue;
      if (cursor->last_packet() > range.last) split(*cursor, range.last + 1);
      newest = &*cursor;
      bytes += newest->bytes();
      settled.acked_packets += 1U + newest->later_packets;
      settled.largest_acked = std::max<std::size_t>(settled.largest_acked, newest->packet_bytes);
    }
    settled.acked.splice(settled.acked.end(), frames_, first, cursor);
  }
  in_flight_ -= bytes;

  lesson.now = now;
  const bool reordered = newest != nullptr && settled.acked.front().packet < passed;
  lesson.overtaken = reordered ? settled.acked.front().sent_at : kNever;
  lesson.was_given_up = false;
  if (last_lost_ != kNoPacket) review_last_loss(ack, lesson);
  lesson.packets = lesson.oldest.bytes = lesson.newest.bytes = 0;
  if (newest == nullptr || newest->packet < path_start_) return true;
  if (newest->last_packet() == highest) {
    lesson.held = ack.delay + unseen;
    lesson.newest = {newest->sent_at, newest->packet_bytes};
    // The oldest shows how long the peer's NIC holds packets back.
    if (const SentFrame& oldest = settled.acked.front(); &oldest != newest && oldest.packet >= path_start_)
      lesson.oldest = {oldest.sent_at, oldest.packet_bytes};
  }
  lesson.packets = settled.acked_packets;
  lesson.bytes = bytes;
  // The count wraps, and an acknowledgement that was overtaken has a lower one.
  lesson.marks = static_cast<std::uint32_t>(std::max(static_cast<std::int32_t>(ack.congested - marks_), 0));
  marks_ += lesson.marks;
  lesson.ends_round = newest->packet >= round_start_;
  if (lesson.ends_round) round_start_ = next_number_;
  return true;
}

void SentPackets::learn(RoundTrip& round_trip, Congestion& congestion, const Lesson& lesson,
                        Settled& settled) {
  const auto time = [&](const Lesson::Sample& sample) {
    const Duration whole = lesson.now - sample.sent_at;
    congestion.on_delay(sample.bytes, sample.sent_at, whole, std::max(whole - lesson.held, Duration::zero()));
  };
  if (lesson.oldest.bytes > 0) time(lesson.oldest);
  if (lesson.newest.bytes > 0) {
    round_trip.sample(lesson.now - lesson.newest.sent_at);
    time(lesson.newest);
  }
  if (lesson.overtaken != kNever) allow_for_reordering(round_trip, congestion, lesson);
  detect_losses(round_trip, congestion, lesson.now, settled);
  if (lesson.packets == 0) return;
  congestion.on_acked(lesson.packets, lesson.bytes, lesson.marks);
  if (lesson.ends_round) congestion.end_round(lesson.now);
}

[[gnu::noinline]] void SentPackets::review_last_loss(const wire::Ack& ack, Lesson& lesson) {
  if (ack.covers(last_lost_)) {
    lesson.overtaken = last_lost_sent_at_;
    lesson.was_given_up = true;
    last_lost_ = kNoPacket;
  } else if (lesson.now - last_lost_sent_at_ > std::chrono::seconds(1)) {
    last_lost_ = kNoPacket;
    lateness_ /= 2;
  }
}

[[gnu::noinline]] void SentPackets::allow_for_reordering(const RoundTrip& round_trip, Congestion& congestion,
                                                         const Lesson& lesson) {
  const Duration usual = std::min(round_trip.latest(), round_trip.smoothed());
  const Duration late = std::clamp((lesson.now - lesson.overtaken - usual) * 5 / 4, Duration(1),
                                   std::max(usual, kLongestReordering));
  lateness_ = std::max(lateness_, late);
  if (lesson.was_given_up) congestion.on_loss_undone(lesson.overtaken);
}

bool SentPackets::still_carries(Time sent_before) const {
  const auto next =
      std::ranges::find_if(frames_, [this](const SentFrame& frame) { return frame.packet >= acked_below_; });
  return next != frames_.end() && next->sent_at < sent_before;
}

Time SentPackets::loss_deadline(const RoundTrip& round_trip) const {
  if (!overtaken()) return kNever;
  const Duration longer = std::max(round_trip.latest(), round_trip.smoothed());
  return frames_.front().sent_at + std::max(kMinLossDelay, longer * 9 / 8) + lateness_;
}

void SentPackets::detect_losses(const RoundTrip& round_trip, Congestion& congestion, Time now,
                                Settled& settled) {
  while (overtaken() &&
         ((lateness_ == Duration() && frames_.front().packet + kReorderPackets < acked_below_) ||
          loss_deadline(round_trip) <= now)) {
    const SentFrame& first = frames_.front();
    take_oldest(settled.lost);
    if (first.packet >= path_start_) {
      congestion.on_lost(first.sent_at);
      settled.largest_lost = std::max<std::size_t>(settled.largest_lost, first.packet_bytes);
    }
    last_lost_ = first.packet;
    last_lost_sent_at_ = first.sent_at;
    in_flight_ -= first.packet_bytes;
    ++settled.lost_packets;
  }
}

void SentPackets::take_oldest(FrameList& frames) {
  const std::uint64_t packet = frames_.front().packet;
  if (frames_.front().later_packets > 0) split(frames_.front(), packet + 1);
  frames.splice(
      frames.end(), frames_, frames_.begin(),
      std::ranges::find_if(frames_, [=](const SentFrame& frame) { return frame.packet != packet; }));
}

void SentPackets::take_all(FrameList& frames) {
  while (!idle()) take_oldest(frames);
  in_flight_ = 0;
}

}  // namespace tagwire::transport
