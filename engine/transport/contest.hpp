// The contest with TCP: while somebody else keeps a long queue, the window follows loss and not delay.
#pragma once

#include "engine/base/types.hpp"

namespace tagwire::transport {

// TCP fills whatever queue there is, so a sender that yields to delay would starve. Tagwire's own senders
// never keep a queue of milliseconds. When one stays although this sender yields, the window becomes that of
// CUBIC (RFC 9438), until drains find that the queue has gone. No rule here needs the hosts' clocks to agree.
//
// Windows are in bytes, and rates in bytes per second. `weight` is the path's share of its session, whose
// paths together take the share of one flow. The tests named in brackets are in `beside_tcp_test.cpp`.
class Contest {
 public:
  static constexpr Duration kLongQueue = std::chrono::milliseconds(2);

  [[nodiscard]] bool on() const { return on_; }

  // Call in each round while it is off. `free_rate` is the session's rate if the delay is on target, or 0.
  // True if the queue is somebody else's.
  bool watch(Duration delay, Duration target, float free_rate);
  void start(double window, Duration delay, Time now);
  // A drain has found this delay, and the one before it `last`. `usual` is the delay of the last round.
  void on_drained(Duration found, Duration last, Duration floor, Duration usual);

  struct Round {
    double window;
    double delivered;  // in bytes, or 0 if the window must not grow
    bool lost;
    Duration delay;
    double weight;
    float rate_beside;  // of the session's other paths
  };
  // The next window.
  double after(const Round& round, Time now);

 private:
  double set_plateau(double window, Time now);
  double cut(double window, double weight, Time now);
  [[nodiscard]] double grown(double window, double weight, Time now) const;

  Time plateau_at_;
  float plateau_ = 0;
  float delay_ = 0;  // in nanoseconds: the highest so far while it watches, and then that at the start
  float free_rate_ = 0;
  std::uint8_t evidence_ = 0;  // that the queue is foreign, and then that it has moved
  bool on_ = false;
  bool slow_start_ = false;
};

}  // namespace tagwire::transport
