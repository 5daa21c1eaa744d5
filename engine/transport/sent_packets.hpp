#pragma once

#include "engine/crypto/packet_key.hpp"
#include "engine/transport/congestion.hpp"
#include "engine/transport/round_trip.hpp"
#include "engine/wire/frames.hpp"

namespace tagwire::transport {

// The base of a frame that must arrive. The transport hands it back as acknowledged or as lost.
struct SentFrame : Hook<SentFrame> {
  std::uint64_t packet = 0;
  Time sent_at;
  std::uint32_t packet_bytes = 0;  // on one frame of each packet, and 0 on the others
};
using FrameList = List<SentFrame, SentFrame>;

// The packets in flight on one session, and the detection of their loss.
//
// A packet is lost when one sent three or more after it has been acknowledged, or a later one has and
// 9/8 of a round trip has passed. The last packets of a burst have no later one, so after a probe timeout
// the oldest is sent again, and the acknowledgement of that probe settles the rest.
class SentPackets {
 public:
  struct Settled {
    FrameList acked;
    FrameList lost;
    std::size_t lost_packets = 0;
  };

  explicit SentPackets(std::size_t datagram) : congestion_(datagram), datagram_(datagram) {}

  [[nodiscard]] bool idle() const { return frames_.empty(); }
  [[nodiscard]] bool window_open() const { return in_flight_ + datagram_ <= congestion_.window(); }
  [[nodiscard]] bool overtaken() const { return !idle() && frames_.front().packet < acked_below_; }
  [[nodiscard]] bool any_acked() const { return acked_below_ > 0; }
  [[nodiscard]] bool was_sent(std::uint64_t number) const { return number < next_number_; }
  [[nodiscard]] const RoundTrip& round_trip() const { return round_trip_; }

  // After `per_epoch` numbers it skips to the next epoch, which changes the key.
  std::uint64_t take_number(std::uint64_t per_epoch) {
    constexpr std::uint64_t kWithinEpoch = (std::uint64_t{1} << crypto::KeyChain::kEpochShift) - 1;
    if ((next_number_ & kWithinEpoch) >= per_epoch) next_number_ = (next_number_ | kWithinEpoch) + 1;
    return next_number_++;
  }

  // Takes the frames of the packet numbered last. True if the window needs it acknowledged promptly.
  bool on_sent(FrameList& frames, std::size_t bytes, Time now);

  // False, with nothing changed, if it acknowledges a packet that was never sent.
  bool on_ack(const wire::Ack& ack, Time now, Settled& settled);

  void detect_losses(Time now, Settled& settled);
  [[nodiscard]] Time loss_deadline() const;

  // Gives up on the oldest packet, for a probe to carry its frames. That is no sign of congestion.
  void take_oldest(FrameList& frames);
  void take_all(FrameList& frames);

 private:
  static constexpr std::uint64_t kReorderPackets = 3;

  FrameList frames_;  // by packet number
  RoundTrip round_trip_;
  Congestion congestion_;
  std::size_t datagram_;
  std::size_t in_flight_ = 0;
  std::size_t since_ack_request_ = 0;
  std::uint64_t next_number_ = 0;
  std::uint64_t acked_below_ = 0;  // one above the highest acknowledged number
};

}  // namespace tagwire::transport
