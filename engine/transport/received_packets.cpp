// Merges packet numbers that arrive out of order into ranges, and writes the ranges as an acknowledgement.
#include "engine/transport/received_packets.hpp"

#include <algorithm>

namespace tagwire::transport {

bool ReceivedPackets::seen_below_top(std::uint64_t number) const {
  return number < floor_ ||
         std::any_of(
             ranges_.begin(), ranges_.begin() + count_,
             [number](wire::PacketRange range) { return range.first <= number && number <= range.last; });
}

[[gnu::noinline]] bool ReceivedPackets::record_apart(wire::PacketRange packets, Time now) {
  const bool in_order = packets.first == next_;
  if (packets.last >= next_) {
    next_ = packets.last + 1;
    top_arrived_ = now;
  }

  std::size_t at = count_++;
  for (; at > 0 && ranges_[at - 1].first > packets.last; --at) {
    ranges_[at] = ranges_[at - 1];
    reports_left_[at] = reports_left_[at - 1];
  }
  ranges_[at] = packets;
  reports_left_[at] = kReports;

  if (at + 1 < count_ && ranges_[at + 1].first == packets.last + 1) {
    ranges_[at].last = ranges_[at + 1].last;
    erase(at + 1);
  }
  if (at > 0 && ranges_[at - 1].last + 1 == packets.first) {
    ranges_[at].first = ranges_[at - 1].first;
    erase(at - 1);
  }
  if (count_ > wire::Ack::kMaxRanges) {
    floor_ = ranges_[0].last + 1;
    erase(0);
  }
  return in_order;
}

void ReceivedPackets::erase(std::size_t index) {
  --count_;
  for (; index < count_; ++index) {
    ranges_[index] = ranges_[index + 1];
    reports_left_[index] = reports_left_[index + 1];
  }
}

std::byte* ReceivedPackets::write_ack(std::byte* out, Time now) {
  owes_ack_ = false;
  stop_ack_timer();
  std::size_t lowest = count_ - 1;
  for (std::size_t index = count_; index-- > 0;) {
    if (reports_left_[index] == 0) continue;
    --reports_left_[index];
    lowest = index;
  }
  return wire::write_ack(out, {.delay = now - top_arrived_,
                               .congested = congested_,
                               .ranges = std::span(ranges_).subspan(lowest, count_ - lowest)});
}

}  // namespace tagwire::transport
