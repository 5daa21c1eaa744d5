// Tracks which packet numbers have arrived on a path, to reject replays and to build acknowledgements.
#pragma once

#include <boost/intrusive/set.hpp>

#include "engine/base/pool.hpp"
#include "engine/wire/frames.hpp"
#include "engine/wire/packet.hpp"

namespace tagwire::transport {

// It is both the replay window and the source of acknowledgements.
//
// A lost packet is never sent again under its number, so a gap may stay for good. It is kept open for a
// second, and longer while there are few. A packet from a gap that has been closed counts as a replay.
class ReceivedPackets {
 public:
  // How long an acknowledgement that nobody asked for may wait for a ride.
  static constexpr Duration kMaxAckDelay = std::chrono::microseconds(100);
  // A path may always have this many ranges.
  static constexpr std::size_t kOwnRanges = wire::Ack::kMaxRanges;
  // It takes more while the endpoint has fewer than this. That is enough for every other full packet of the
  // largest window to be late.
  static constexpr std::size_t kSharedRanges = 1 << 17;

  // Packets below the highest gap.
  struct Range : boost::intrusive::set_base_hook<boost::intrusive::optimize_size<true>>, Hook<Range> {
    friend bool operator<(const Range& a, const Range& b) { return a.packets.first < b.packets.first; }

    wire::PacketRange packets;
    Time noted_at;
    std::uint8_t reports_left;
  };
  using Pool = base::Pool<Range>;

  explicit ReceivedPackets(Pool& pool) : pool_(pool) {}
  ReceivedPackets(const ReceivedPackets&) = delete;
  ReceivedPackets& operator=(const ReceivedPackets&) = delete;
  ~ReceivedPackets() {
    while (!lower_.empty()) close_lowest_gap();
  }

  [[nodiscard]] bool empty() const { return next_ == 0; }
  [[nodiscard]] std::uint8_t path() const { return static_cast<std::uint8_t>(wire::path_of(top_)); }
  [[nodiscard]] bool is_newest(std::uint64_t number) const { return number >= next_; }
  [[nodiscard]] bool seen(std::uint64_t number) const { return number < next_ && seen_below_top(number); }

  // Returns false if the packets did not directly follow the highest one so far. None may have been seen.
  bool record(wire::PacketRange packets, Time now) {
    if (packets.first != next_) return record_apart(packets, now);
    next_ = packets.last + 1;
    top_arrived_ = now;
    return true;
  }
  void close_old_gaps(Time now);

  void count_congestion_marks(std::size_t count) { congested_ += static_cast<std::uint32_t>(count); }

  [[nodiscard]] bool owes_ack() const { return debt_ != Debt::none; }
  // Whether it must go out even with no ride.
  [[nodiscard]] bool ack_is_due() const { return debt_ == Debt::due; }
  void owe_ack_now() {
    debt_ = Debt::due;
    ack_deadline_ = kNever;
  }
  void owe_ack_soon(Time now) {
    if (debt_ != Debt::none) return;
    debt_ = Debt::owed;
    ack_deadline_ = now + kMaxAckDelay;
  }
  [[nodiscard]] Time ack_deadline() const { return ack_deadline_; }

  // The next acknowledgement lists the highest ranges, even if they have been listed often enough.
  void report_again();
  // Writes an `ack` frame of up to that many ranges. Another is due if there is more that none has listed. At
  // least one packet must have been recorded.
  std::byte* write_ack(std::byte* out, std::size_t most_ranges, Time now);

 private:
  enum class Debt : std::uint8_t { none, owed, due };

  [[nodiscard]] bool seen_below_top(std::uint64_t number) const;
  bool record_apart(wire::PacketRange packets, Time now);
  void add_range(wire::PacketRange packets, Time now);
  void report(Range& range);
  void erase(Range& range);
  void close_lowest_gap();
  std::byte* write_ranges(std::byte* out, std::size_t most_ranges, Time now);

  std::uint64_t top_ = 0;   // the first of the highest range
  std::uint64_t next_ = 0;  // one above its last
  std::uint64_t floor_ = 0;
  Time top_arrived_;
  Time ack_deadline_ = kNever;
  Debt debt_ = Debt::none;
  std::uint32_t congested_ = 0;
  Pool& pool_;
  boost::intrusive::set<Range> lower_;
  List<Range, Range> to_report_;  // those that have never been listed come first
};

}  // namespace tagwire::transport
