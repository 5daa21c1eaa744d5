// Tracks which packet numbers have arrived, to reject replays and to build acknowledgements.
#pragma once

#include "engine/wire/frames.hpp"

namespace tagwire::transport {

// It is both the replay window and the source of acknowledgements.
//
// A lost packet is never sent again under its number, so a gap stays for good. The newest ranges are
// kept, and anything older than they are counts as a replay.
class ReceivedPackets {
 public:
  // How long an acknowledgement that nobody asked for may wait for a ride.
  static constexpr Duration kMaxAckDelay = std::chrono::microseconds(100);

  [[nodiscard]] bool empty() const { return count_ == 0; }
  [[nodiscard]] bool is_newest(std::uint64_t number) const { return number >= next_; }
  [[nodiscard]] bool seen(std::uint64_t number) const { return number < next_ && seen_below_top(number); }

  // Returns false if the packets did not directly follow the highest one so far.
  bool record(wire::PacketRange packets, Time now) {
    if (packets.first != next_ || count_ == 0) return record_apart(packets, now);
    ranges_[count_ - 1].last = packets.last;
    reports_left_[count_ - 1] = kReports;
    next_ = packets.last + 1;
    top_arrived_ = now;
    return true;
  }

  void count_congestion_marks(std::size_t count) { congested_ += static_cast<std::uint32_t>(count); }

  [[nodiscard]] bool owes_ack() const { return owes_ack_; }
  void owe_ack() { owes_ack_ = true; }
  // An acknowledgement that has found no ride by its deadline goes out alone.
  [[nodiscard]] Time ack_deadline() const { return ack_deadline_; }
  void start_ack_timer(Time now) { ack_deadline_ = std::min(ack_deadline_, now + kMaxAckDelay); }
  void stop_ack_timer() { ack_deadline_ = kNever; }

  // The next acknowledgement lists every range that is kept.
  void report_all() { reports_left_.fill(1); }
  // Writes an `ack` frame, which is then no longer owed. At least one packet must have been recorded.
  std::byte* write_ack(std::byte* out, Time now);

 private:
  // A range is left out after this many acknowledgements. If all are lost, its data is sent again.
  static constexpr std::uint8_t kReports = 4;

  [[nodiscard]] bool seen_below_top(std::uint64_t number) const;
  bool record_apart(wire::PacketRange packets, Time now);
  void erase(std::size_t index);

  std::uint64_t next_ = 0;
  std::uint64_t floor_ = 0;
  Time top_arrived_;
  Time ack_deadline_ = kNever;
  bool owes_ack_ = false;
  std::uint32_t congested_ = 0;
  std::uint32_t count_ = 0;
  std::array<std::uint8_t, wire::Ack::kMaxRanges + 1> reports_left_{};
  std::array<wire::PacketRange, wire::Ack::kMaxRanges + 1>
      ranges_{};  // ascending; one spare for an insertion
};

}  // namespace tagwire::transport
