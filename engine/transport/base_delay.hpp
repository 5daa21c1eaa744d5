// Measures a path's base delay: the round trip that is left when Tagwire's own queues are empty.
#pragma once

#include <algorithm>

#include "engine/base/types.hpp"

namespace tagwire::transport {

// The lowest round trip ever seen will not do. A sender that joins a busy port never sees it empty, and a
// path can become longer. So senders empty the queue on purpose, as BBR's do. Now and then they all slow to
// 3/4 of their rate, and the delay that remains is the base. That is a *drain*.
//
// One sender among hundreds cannot empty a queue, so they all drain at the same moment: at each multiple of
// a period on the receiver's clock. Periods are powers of two, so shorter ones start with each long one.
//
// Whatever does not drain becomes part of the base, such as a TCP flow's queue or a NIC's interrupt
// moderation. It leaves the base again when a drain finds that it has gone.
class BaseDelay {
 public:
  // `Duration::max()` until there has been a sample.
  [[nodiscard]] Duration value() const { return value_; }
  // Delay above this is a queue, whoever owns it. It falls at once, and rises over some dozens of drains.
  [[nodiscard]] Duration floor() const { return floor_; }
  [[nodiscard]] Duration last_found() const { return last_lowest_; }
  // Until two drains have measured it, it may include a queue.
  [[nodiscard]] bool confirmed() const { return drains_ >= 2; }

  // The receiver's clock is this far ahead of ours.
  void set_clock(Duration offset) { clock_ = offset; }

  // Until the first drain, the base is the lowest of these round trips.
  void guess(Duration whole) {
    if (drains_ == 0) floor_ = last_lowest_ = value_ = std::min(value_, whole);
    // A sender with a small window can miss drain after drain, and keep a full buffer for its base. [Incast]
    if (4 * whole < value_ - jitter_ && value_ < std::chrono::milliseconds(1)) last_lowest_ = value_ = whole;
  }

  // Takes part in the next drain, or in a short one that is under way. It must outlast a queue of `delay`.
  void plan(Time now, Duration delay);
  void cancel() { start_ = kNever; }
  [[nodiscard]] Time start() const { return start_; }
  [[nodiscard]] bool draining(Time now) const { return now >= start_ && now < end_; }
  // From the start of a drain until its last sample is in.
  [[nodiscard]] bool measuring(Time now) const { return now >= start_; }

  // When a wait of `gap` ends. During a drain, it passes at 3/4 of the speed.
  [[nodiscard]] Time after(Time from, Duration gap) const;

  // A packet took `whole` there and back, and at least `network` of that outside the two hosts. Call it only
  // if `measuring(sent_at)`.
  void sample(Time sent_at, Duration whole, Duration network);

 private:
  void finish();

  Duration value_ = Duration::max();
  Duration floor_ = Duration::max();
  Duration jitter_{};
  Duration clock_{};
  std::uint32_t drains_ = 0;

  // The drain that is planned, and what it has found so far.
  Time start_ = kNever;
  Time empty_;  // when the queue will have gone
  Time end_;
  Duration lowest_{};
  Duration latest_{};
  Duration rise_{};  // the largest, from one sample to the next
  Duration fall_{};

  // What the one before it found.
  Duration last_lowest_ = Duration::max();
  Duration last_jitter_{};
};

}  // namespace tagwire::transport
