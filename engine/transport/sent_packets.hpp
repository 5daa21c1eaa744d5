// Tracks a path's packets in flight, and detects their loss.
#pragma once

#include "engine/crypto/packet_key.hpp"
#include "engine/transport/congestion.hpp"
#include "engine/transport/round_trip.hpp"
#include "engine/wire/frames.hpp"

namespace tagwire::transport {

// The base of a frame that must arrive, or of a run of bulk packets. The transport hands it back as
// acknowledged or as lost.
struct SentFrame : Hook<SentFrame> {
  [[nodiscard]] std::uint64_t last_packet() const { return packet + later_packets; }
  [[nodiscard]] std::size_t bytes() const { return std::size_t{packet_bytes} + later_bytes; }

  std::uint64_t packet = 0;
  Time sent_at;
  std::uint16_t packet_bytes = 0;   // on one frame of each packet, and 0 on the others
  std::uint16_t later_packets = 0;  // of a run; all but its last are as long as its first
  std::uint32_t later_bytes = 0;
};
using FrameList = List<SentFrame, SentFrame>;

// A run has one record for as long as its packets fare alike.
class RunSplitter {
 public:
  // Leaves the run this much of its payload, and returns a new record for the rest. It cannot fail.
  virtual SentFrame& split(SentFrame& run, std::size_t payload) = 0;

 protected:
  ~RunSplitter() = default;
};

// A packet is lost when a later one has been acknowledged and 9/8 of a round trip has passed. Until the path
// has been seen to reorder, three later ones will do too. After that, the wait grows by as much as packets
// have been late (RACK, RFC 8985).
//
// The last packets of a burst have no later one, so after a probe timeout a copy of the oldest is sent, and
// the acknowledgement of that probe settles the rest. The oldest stays on record, in case it was only late
// (RFC 9002).
//
// It tells the path's round trip and controller what each packet has shown.
class SentPackets {
 public:
  struct Settled {
    FrameList acked;
    FrameList lost;
    std::size_t acked_packets = 0;
    std::size_t lost_packets = 0;
    std::size_t largest_acked = 0;  // in bytes
    std::size_t largest_lost = 0;
    bool mtu_fell = false;
  };

  // The packets of a run that ask for a prompt acknowledgement.
  struct Asking {
    std::size_t within = 0;  // counted from 1, or 0 for none
    bool last = false;
  };

  // What an acknowledgement has shown of the path.
  struct Lesson {
    struct Sample {
      Time sent_at;
      std::size_t bytes;  // 0 for none
    };

    Time now;
    Duration held;  // in the two hosts, at most
    Sample oldest;
    Sample newest;
    Time overtaken;       // when the oldest packet that came after a later one was sent, or `kNever`
    bool was_given_up;    // that packet had been declared lost
    std::size_t packets;  // 0 if it shows nothing
    std::size_t bytes;
    std::uint32_t marks;
    bool ends_round;
  };

  SentPackets(RunSplitter& splitter, std::size_t path)
      : splitter_(splitter), next_number_(std::uint64_t{path} << wire::kPathShift) {}

  [[nodiscard]] bool idle() const { return frames_.empty(); }
  [[nodiscard]] std::size_t in_flight() const { return in_flight_; }
  // When more may be sent, unless that takes an acknowledgement.
  [[nodiscard]] Time opens_at(const Congestion& congestion) const {
    return in_flight_ < congestion.window() ? congestion.next_send() : kNever;
  }
  [[nodiscard]] bool overtaken() const { return !idle() && frames_.front().packet < acked_below_; }
  [[nodiscard]] bool any_acked() const { return acked_below_ > 0; }
  [[nodiscard]] bool has_passed(std::uint64_t number) const { return number < acked_below_; }
  // Whether a packet that went out before then is still on its way, as far as acknowledgements tell.
  [[nodiscard]] bool still_carries(Time sent_before) const;
  [[nodiscard]] bool was_sent(std::uint64_t number) const { return number < next_number_; }
  // What becomes of the packets now in flight says nothing about the way to a new address.
  void on_move() { path_start_ = round_start_ = next_number_; }

  // The number of the next packet. After `per_epoch` numbers it skips to the next epoch, which changes the
  // key.
  [[nodiscard]] std::uint64_t next_number(std::uint64_t per_epoch) const {
    return (next_number_ & kWithinEpoch) >= per_epoch ? (next_number_ | kWithinEpoch) + 1 : next_number_;
  }
  std::uint64_t take_number(std::uint64_t per_epoch) {
    return (next_number_ = next_number(per_epoch) + 1) - 1;
  }
  // A session's paths share its keys, so each follows the one that is furthest.
  void skip_to(std::uint64_t epoch) {
    next_number_ = std::max(next_number_, (next_number_ >> wire::kPathShift << wire::kPathShift) |
                                              (epoch << crypto::KeyChain::kEpochShift));
  }
  // How many packets of this size may go as one run, if one may go. A run has one key, and takes at most a
  // quarter of the window.
  [[nodiscard]] std::size_t longest_run(const Congestion& congestion, std::size_t size, std::size_t room,
                                        std::uint64_t per_epoch, Time now) const;

  // Takes the frames of the packet numbered last. True if the window needs it acknowledged promptly.
  bool on_sent(Congestion& congestion, FrameList& frames, std::size_t bytes, Time now);
  // The same for a run that starts with that packet, which has `first_bytes`. It takes the further numbers.
  Asking on_run_sent(Congestion& congestion, SentFrame& run, std::size_t packets, std::size_t first_bytes,
                     std::size_t bytes, Time now);

  // It may have waited on this host for up to `unseen`. False, with nothing changed, if it acknowledges a
  // packet that was never sent.
  bool on_ack(const wire::Ack& ack, Time now, Duration unseen, Settled& settled, Lesson& lesson);
  // The rest of that work. It may wait if nothing is left in flight, and then finds no loss.
  void learn(RoundTrip& round_trip, Congestion& congestion, const Lesson& lesson, Settled& settled);

  void detect_losses(const RoundTrip& round_trip, Congestion& congestion, Time now, Settled& settled);
  [[nodiscard]] Time loss_deadline(const RoundTrip& round_trip) const;

  // Appends the frames of the oldest packet, of which the first has its size. There must be one.
  void take_oldest(FrameList& frames);
  void put_back(FrameList& oldest) { frames_.splice(frames_.begin(), oldest); }
  // Runs are split, since what is lost goes again packet by packet.
  void take_all(FrameList& frames);

 private:
  static constexpr std::uint64_t kNoPacket = ~std::uint64_t{0};
  static constexpr std::uint64_t kWithinEpoch = (std::uint64_t{1} << crypto::KeyChain::kEpochShift) - 1;

  bool count_sent(Congestion& congestion, std::size_t bytes, Time now);
  void split(SentFrame& run, std::uint64_t at);
  void review_last_loss(const wire::Ack& ack, Lesson& lesson);
  void allow_for_reordering(const RoundTrip& round_trip, Congestion& congestion, const Lesson& lesson);

  RunSplitter& splitter_;
  FrameList frames_;  // by packet number
  std::size_t in_flight_ = 0;
  std::size_t since_ack_request_ = 0;
  std::uint64_t next_number_;
  std::uint64_t acked_below_ = 0;  // one above the highest acknowledged number
  std::uint64_t round_start_ = 0;
  std::uint64_t path_start_ = 0;
  std::uint64_t last_lost_ = kNoPacket;
  Time last_lost_sent_at_;
  Duration lateness_{};      // 0 until the path has reordered
  std::uint32_t marks_ = 0;  // as the peer counts them
};

}  // namespace tagwire::transport
