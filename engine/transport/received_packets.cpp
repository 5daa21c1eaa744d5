// Merges packet numbers that arrive out of order into ranges, and writes the ranges as an acknowledgement.
#include "engine/transport/received_packets.hpp"

#include <algorithm>

namespace tagwire::transport {
namespace {

using Range = ReceivedPackets::Range;

// A range is left out after this many acknowledgements. If all are lost, its data is sent again.
constexpr std::uint8_t kReports = 4;
constexpr Duration kGapLife = std::chrono::seconds(1);

constexpr auto kIsBelow = [](std::uint64_t number, const Range& range) {
  return number < range.packets.first;
};

}  // namespace

[[gnu::noinline]] bool ReceivedPackets::seen_below_top(std::uint64_t number) const {
  if (number < floor_ || number >= top_) return true;
  const auto above = lower_.upper_bound(number, kIsBelow);
  return above != lower_.begin() && number <= std::prev(above)->packets.last;
}

[[gnu::noinline]] bool ReceivedPackets::record_apart(wire::PacketRange packets, Time now) {
  if (packets.first > next_) {
    if (!empty()) add_range({top_, next_ - 1}, now);
    top_ = packets.first;
    next_ = packets.last + 1;
    top_arrived_ = now;
    close_old_gaps(now);
    return false;
  }

  const auto next = lower_.upper_bound(packets.first, kIsBelow);
  Range* const above = next != lower_.end() && next->packets.first == packets.last + 1 ? &*next : nullptr;
  Range* const below = next != lower_.begin() && std::prev(next)->packets.last + 1 == packets.first
                           ? &*std::prev(next)
                           : nullptr;
  if (packets.last + 1 == top_) {
    top_ = below != nullptr ? below->packets.first : packets.first;
    if (below != nullptr) erase(*below);
  } else if (below != nullptr) {
    below->packets.last = above != nullptr ? above->packets.last : packets.last;
    if (above != nullptr) erase(*above);
    report(*below);
  } else if (above != nullptr) {
    above->packets.first = packets.first;
    report(*above);
  } else {
    add_range(packets, now);
  }
  return false;
}

void ReceivedPackets::add_range(wire::PacketRange packets, Time now) {
  const bool full = pool_.available() == 0 || (lower_.size() >= kOwnRanges && pool_.size() >= kSharedRanges);
  if (full && !lower_.empty()) close_lowest_gap();
  Range* const range = packets.first >= floor_ ? pool_.create() : nullptr;
  if (range == nullptr) {
    floor_ = std::max(floor_, packets.last + 1);
    return;
  }
  range->packets = packets;
  range->noted_at = now;
  lower_.insert(*range);
  report(*range);
}

void ReceivedPackets::report(Range& range) {
  range.reports_left = kReports;
  unlist<Range>(range);
  to_report_.push_front(range);
}

void ReceivedPackets::erase(Range& range) {
  lower_.erase(lower_.iterator_to(range));
  pool_.destroy(range);
}

void ReceivedPackets::close_lowest_gap() {
  floor_ = std::max(floor_, lower_.begin()->packets.last + 1);
  erase(*lower_.begin());
}

void ReceivedPackets::close_old_gaps(Time now) {
  while (lower_.size() > kOwnRanges && lower_.begin()->noted_at + kGapLife < now) close_lowest_gap();
}

void ReceivedPackets::report_again() {
  if (empty()) return;
  auto range = lower_.end();
  std::advance(range, -static_cast<std::ptrdiff_t>(std::min(lower_.size(), kOwnRanges - 1)));
  for (; range != lower_.end(); ++range) report(*range);
  owe_ack_now();
}

std::byte* ReceivedPackets::write_ack(std::byte* out, std::size_t most_ranges, Time now) {
  debt_ = Debt::none;
  ack_deadline_ = kNever;
  if (!to_report_.empty()) return write_ranges(out, most_ranges, now);
  const wire::PacketRange top{top_, next_ - 1};
  return wire::write_ack(out, {.delay = now - top_arrived_, .congested = congested_, .ranges = {&top, 1}});
}

[[gnu::noinline]] std::byte* ReceivedPackets::write_ranges(std::byte* out, std::size_t most_ranges,
                                                           Time now) {
  std::array<wire::PacketRange, wire::Ack::kMaxRanges> ranges;
  std::size_t count = 0;
  List<Range, Range> again;
  while (count + 1 < std::min(most_ranges, ranges.size()) && !to_report_.empty()) {
    Range& range = to_report_.front();
    to_report_.pop_front();
    ranges[count++] = range.packets;
    if (--range.reports_left > 0) again.push_back(range);
  }
  if (!to_report_.empty() && to_report_.front().reports_left == kReports) owe_ack_now();
  to_report_.splice(to_report_.end(), again);
  std::ranges::sort(std::span(ranges).first(count), {}, &wire::PacketRange::first);
  ranges[count++] = {top_, next_ - 1};
  return wire::write_ack(
      out, {.delay = now - top_arrived_, .congested = congested_, .ranges = std::span(ranges).first(count)});
}

}  // namespace tagwire::transport
