// Times the probes of a path on which no acknowledgement comes back.
#pragma once

#include "engine/transport/received_packets.hpp"
#include "engine/transport/round_trip.hpp"

namespace tagwire::transport {

class ProbeTimer {
 public:
  // What the next packet must be.
  enum class Owed : std::uint8_t {
    nothing,
    probe,
    unanswered_probe,  // it also asks the peer to change its route
  };
  // A probe too early costs one packet, and one too late costs its wait on every tail loss.
  static constexpr Duration kSlack = std::chrono::microseconds(40);

  ProbeTimer(std::uint64_t random, Time now) : random_(random), last_asked_(now) {}

  // When a packet that calls for an acknowledgement last went out.
  [[nodiscard]] Time last_asked() const { return last_asked_; }
  // Probes in a row without an answer.
  [[nodiscard]] int count() const { return count_; }

  void on_frames_sent(Time now, bool acked_promptly) {
    last_asked_ = now;
    ack_delay_ = acked_promptly ? Duration() : ReceivedPackets::kMaxAckDelay;
  }
  void on_probe_sent(Time now) { last_asked_ = now; }
  void back_off() { count_ = std::min<std::uint8_t>(count_ + 1, kMaxBackoff); }
  void reset() { count_ = 0; }

  // Senders that overflowed one queue together must not all come back together, so a repeat adds up to half.
  [[nodiscard]] Duration timeout(const RoundTrip& round_trip) const {
    const Duration first = round_trip.bound() + kSlack + ack_delay_;
    if (count_ == 0) return first;
    const auto jitter = static_cast<int>((random_ >> (2 * count_)) % 256);
    return (first + (first * jitter / 512)) * (1 << count_);
  }

  Owed owed = Owed::nothing;

 private:
  static constexpr std::uint8_t kMaxBackoff = 20;

  std::uint8_t count_ = 0;
  std::uint64_t random_;
  Time last_asked_;
  Duration ack_delay_ = ReceivedPackets::kMaxAckDelay;  // the peer's, for the last frames
};

}  // namespace tagwire::transport
