// Congestion control: it decides how many bytes may be in flight, and when the next packet may go.
#pragma once

#include "engine/transport/base_delay.hpp"
#include "engine/wire/frames.hpp"

namespace tagwire::transport {

// It holds the round trip at a target a little above the base delay, as Swift does. Once in each round trip,
// the window moves in proportion to the distance from that target, and towards the mean rate of the
// receiver's senders. ECN marks and losses cut it. It follows Swift (Kumar and others, SIGCOMM 2020), and
// measures the empty path as BBR does.
class Congestion {
 public:
  Congestion(std::size_t datagram, std::size_t max_window) : datagram_(datagram), max_window_(max_window) {}

  [[nodiscard]] std::size_t window() const { return window_; }
  [[nodiscard]] std::size_t max_window() const { return max_window_; }
  [[nodiscard]] Time next_send() const { return next_send_; }
  // How many bytes the pacer lets go at once, beyond one packet.
  [[nodiscard]] std::size_t unpaced(Time now) const;
  void set_datagram(std::size_t datagram) { datagram_ = datagram; }

  void on_sent(std::size_t bytes, std::size_t in_flight, Time now) {
    round_.used |= 2 * in_flight >= window_;
    if (spacing_ > 0) pace(bytes, now);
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
  }
  void on_acked(std::size_t packets, std::size_t bytes, std::uint32_t marks) {
    round_.bytes += bytes;
    round_.acked += static_cast<std::uint32_t>(packets);
    round_.marked += marks;
  }
  void on_lost(Time sent_at);
  // Call when a packet is acknowledged that was sent after the last call.
  void end_round(Time now);

  // The receiver answers a report of the rate with its advice. The rate is 0 where there is no queue.
  [[nodiscard]] bool wants_advice() const { return wants_advice_; }
  std::uint64_t take_report();
  void on_advice(const wire::Advice& advice, Time now);

 private:
  static constexpr std::size_t kInitialWindow = 24 << 10;

  struct Round {
    // The lowest of each, since only a queue that stands is congestion.
    Duration whole = Duration::max();
    Duration delay = Duration::max();
    std::size_t bytes = 0;
    std::uint32_t acked = 0;
    std::uint32_t marked = 0;
    std::uint32_t lost = 0;
    bool lost_in_queue = false;
    bool drained = false;  // a drain has lowered its delay
    bool used = false;     // a window that is not in use does not grow
  };

  // Acknowledgements are too few to clock such a window, so a timer does.
  [[nodiscard]] bool small() const { return window_ < std::min(4 * datagram_, kInitialWindow); }
  [[nodiscard]] double packets() const {
    return static_cast<double>(window_) / static_cast<double>(datagram_);
  }
  void pace(std::size_t bytes, Time now);
  void on_drained(Time sent_at, Duration whole, Duration network);
  void adjust(Time now);
  void follow_delay(double most, Time now);
  double delay_factor(double delay, double target, bool queued);
  [[nodiscard]] double share_factor(double queue) const;
  double mark_factor();
  double loss_factor(Time now);
  void limit_bursts();
  void resize(double window);

  std::size_t datagram_;
  std::size_t window_ = kInitialWindow;
  std::size_t max_window_;
  std::size_t room_ = wire::Advice::kUsualRoom;
  Round round_;
  Time round_start_;
  Duration latest_delay_{};
  Time next_send_;
  Time last_sent_;
  Time cut_at_;  // for a loss
  std::uint32_t last_bytes_ = 0;
  // Nanoseconds for each byte: at the present rate, and at the highest that is allowed. 0 for no pacing.
  float spacing_ = 0;
  float least_spacing_ = 0;
  float target_ = 0;     // of the last round, in nanoseconds
  float rate_ = 0;       // in bytes per second
  float mean_rate_ = 0;  // as the receiver has given it in this round, or 0
  float mark_rate_ = 0;
  float loss_rate_ = 0;
  int clear_rounds_ = 0;  // in a row, with no queue; below 0 for a while after a loss
  std::uint8_t rates_to_report_ = 0;
  bool slow_start_ = true;
  bool wants_advice_ = true;
  BaseDelay base_;
};

}  // namespace tagwire::transport
