// Congestion control: it decides how many bytes may be in flight, and when the next packet may go.
#pragma once

#include "engine/transport/contest.hpp"
#include "engine/transport/pacer.hpp"
#include "engine/wire/frames.hpp"

namespace tagwire::transport {

// It holds the round trip at a target a little above the base delay, as Swift does. Once in each round trip,
// the window moves in proportion to the distance from that target, and towards the mean rate of the
// receiver's senders. ECN marks and losses cut it. It follows Swift (Kumar and others, SIGCOMM 2020), and
// measures the empty path as BBR does. Beside TCP, `Contest` sets the window.
class Congestion {
 public:
  Congestion(std::size_t datagram, std::size_t max_window) : datagram_(datagram), max_window_(max_window) {}

  [[nodiscard]] std::size_t window() const { return window_; }
  [[nodiscard]] std::size_t max_window() const { return max_window_; }
  // What the receiver's ring or socket holds, and how much of these bytes in flight is likely to be there.
  [[nodiscard]] std::size_t room() const { return room_; }
  [[nodiscard]] std::size_t in_hosts(std::size_t in_flight) const {
    return in_flight - std::min(in_flight, on_path_);
  }
  // In bytes per second.
  [[nodiscard]] double rate() const { return rate_; }
  // Whether the network has lately held it back, and whether that was by steady loss.
  [[nodiscard]] bool crowded() const { return rates_to_report_ > 0; }
  [[nodiscard]] bool lossy() const { return lossy_cuts_ >= 8; }

  [[nodiscard]] Time next_send() const { return pacer_.next_send(); }
  // How many bytes the pacer lets go at once, beyond one packet.
  [[nodiscard]] std::size_t unpaced(Time now) const { return pacer_.allowance(window_, base_, now); }
  void set_datagram(std::size_t datagram) { datagram_ = datagram; }
  // That of the session's other paths. Together they take the share of one flow.
  void set_rate_beside(double rate) { rate_beside_ = static_cast<float>(rate); }

  void on_sent(std::size_t bytes, std::size_t in_flight, Time now) {
    round_.used |= 2 * in_flight >= window_ || pacer_.pace().timed;
    if (pacer_.paces()) pacer_.on_sent(bytes, base_, now);
  }

  // A full-sized ping has come back.
  void on_ping(Duration whole) { base_.guess(whole); }
  // A packet took `whole` there and back, and at least `network` of that outside the two hosts.
  void on_delay(std::size_t bytes, Time sent_at, Duration whole, Duration network) {
    // On a slow link, a short packet is quicker than a full one can be.
    if (2 * bytes > datagram_) base_.guess(whole);
    if (base_.measuring(sent_at)) on_drained(sent_at, whole, network);
    latest_delay_ = network;
    round_.whole = std::min(round_.whole, whole);
    round_.delay = std::min(round_.delay, network);
    if (whole - network < kHostQueue) round_.prompt_delay = std::min(round_.prompt_delay, network);
  }
  void on_acked(std::size_t packets, std::size_t bytes, std::uint32_t marks) {
    round_.bytes += bytes;
    round_.acked += static_cast<std::uint32_t>(packets);
    round_.marked += marks;
  }
  void on_lost(Time sent_at);
  // That packet has come after all.
  void on_loss_undone(Time sent_at);
  // Call when a packet is acknowledged that was sent after the last call.
  void end_round(Time now);

  // The receiver answers a report of the rate with its advice. The rate is 0 where there is no queue.
  [[nodiscard]] bool wants_advice() const { return wants_advice_; }
  std::uint64_t take_report();
  void on_advice(const wire::Advice& advice, Time now);

 private:
  static constexpr std::size_t kInitialWindow = 24 << 10;
  // A packet that waits longer in a host is behind a backlog, or the host was off its core.
  static constexpr Duration kHostQueue = std::chrono::microseconds(500);
  static constexpr float kToleratedLoss = 0.02F;

  struct Round {
    // The lowest of each, since only a queue that stands is congestion.
    Duration whole = Duration::max();
    Duration delay = Duration::max();
    Duration prompt_delay = Duration::max();  // of the samples that no host has held for long
    std::size_t bytes = 0;
    std::uint32_t acked = 0;
    std::uint32_t marked = 0;
    std::uint32_t lost = 0;
    bool lost_in_queue = false;
    bool used = false;  // a window that is not in use does not grow
  };

  // What a round's samples come to, in nanoseconds.
  struct Delays {
    double whole;
    double delay;
    double base;
    double target;
    [[nodiscard]] double queue() const { return (delay - base) / (target - base); }
  };

  [[nodiscard]] bool small() const { return window_ < std::min(4 * datagram_, kInitialWindow); }
  [[nodiscard]] double packets() const {
    return static_cast<double>(window_) / static_cast<double>(datagram_);
  }
  [[nodiscard]] double weight() const {
    return rate_beside_ > 0 ? std::max(rate_ / (rate_ + rate_beside_), 0.05F) : 1;
  }
  void on_drained(Time sent_at, Duration whole, Duration network);
  void adjust(Time now);
  [[nodiscard]] Delays delays() const;
  [[nodiscard]] bool delayed() const;
  void follow_delay(double most, Time now);
  [[nodiscard]] bool meets_foreign_queue(Time now);
  void compete(bool lost, Time now);
  void plan_drain(const Delays& seen, Time now);
  double delay_factor(const Delays& seen);
  [[nodiscard]] double share_factor(const Delays& seen) const;
  double mark_factor();
  double loss_factor(Time now);
  void set_pace(const Delays& seen, Time now);
  [[nodiscard]] float least_spacing() const;
  void resize(double window);

  std::size_t datagram_;
  std::size_t window_ = kInitialWindow;
  std::size_t max_window_;
  std::size_t room_ = wire::Advice::kUsualRoom;
  std::size_t on_path_ = 0;
  Round round_;
  Time round_start_;
  Duration latest_delay_{};
  Time cut_at_;  // for a loss
  std::uint32_t uncut_window_ = 0;
  float target_ = 0;  // of the last round, in nanoseconds
  float rate_ = 0;    // in bytes per second, as are the next two
  float rate_beside_ = 0;
  float mean_rate_ = 0;  // as the receiver has given it in this round, or 0
  float mark_rate_ = 0;
  float loss_rate_ = 0;
  std::int8_t clear_rounds_ = 0;  // in a row, with no queue; below 0 for a while after a loss
  std::uint8_t lossy_cuts_ = 0;   // since the loss rate was last low
  std::uint8_t rates_to_report_ = 0;
  bool slow_start_ = true;
  bool was_slow_start_ = false;
  bool wants_advice_ = true;
  Contest contest_;
  Pacer pacer_;
  BaseDelay base_;
};

}  // namespace tagwire::transport
