// Tells when a queue is somebody else's, and moves the window as CUBIC does meanwhile.
#include "engine/transport/contest.hpp"

#include <algorithm>
#include <cmath>

namespace tagwire::transport {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr double kPacket = 1448;
// What a loss leaves of the window. It is a little above CUBIC's 7/10, which makes up for the drains.
constexpr double kKept = 0.75;
// The share of its earlier rate that a sender defends against TCP's slow start.
constexpr double kHeld = 0.7;
// That is five rounds in which the queue has grown, or fifteen in which it has stood.
constexpr std::uint8_t kProof = 15;
constexpr std::uint8_t kLongestDip = 4;  // in rounds

float ns(Duration duration) { return static_cast<float>(duration.count()); }
double cubic_scale(double weight) { return 0.4 * kPacket * weight * weight; }

}  // namespace

bool Contest::watch(Duration delay, Duration target, float free_rate) {
  if (free_rate > 0) free_rate_ += (free_rate - free_rate_) / 8;
  // A queue of our own senders shrinks while they yield. [SendersThatJoinOnASlowLinkAreNotTakenForTcp]
  if (delay - target < kLongQueue) {
    evidence_ = 0;
    delay_ = 0;
  } else if (ns(delay) > 1.03F * delay_) {  // [AgainstCubic]
    delay_ = ns(delay);
    evidence_ += 3;
  } else if (ns(delay) > 0.9F * delay_) {  // [BesideGentleCubic]
    ++evidence_;
  }
  return evidence_ >= kProof;
}

void Contest::start(double window, Duration delay, Time now) {
  set_plateau(window, now);
  delay_ = ns(delay);
  evidence_ = 0;
  on_ = slow_start_ = true;
}

void Contest::on_drained(Duration found, Duration last, Duration floor, Duration usual) {
  // The drain has emptied most of the queue, so it was ours. [BesideCubic]
  const bool emptied = found < usual / 4;
  // On a long path, the empty path's delay is most of the whole. [AgainstCubic]
  const bool stayed_empty = std::max(found, last) < floor + (floor / 32) + (kLongQueue / 4);
  if (on_ && (emptied || stayed_empty)) *this = {};
}

double Contest::after(const Round& round, Time now) {
  double window = round.window;
  // TCP doubles its window until its first loss, and would leave us too little to start from. [AgainstCubic]
  const double held = ((kHeld * free_rate_) - round.rate_beside) * Seconds(round.delay).count();
  if (held > window) window = set_plateau(held, now);
  if (round.lost) return cut(window, round.weight, now);
  // A sender that has yielded grows quickly until the queue shows that it matters. [BesideGentleCubic]
  // Linux's TCP overflows a queue in bursts, and then empties it for a few rounds, which shows nothing.
  // [the benchmark "after CUBIC, at 100 Mb/s and 200 ms"]
  const bool steady = std::abs(ns(round.delay) - delay_) < delay_ / 5;
  evidence_ = static_cast<std::uint8_t>(steady ? 0 : evidence_ + 1);
  slow_start_ &= evidence_ <= kLongestDip;
  if (round.delivered == 0) return window;
  if (slow_start_ && steady)
    return set_plateau(window + (std::min(window, round.delivered) * round.weight / 2), now);
  return grown(window, round.weight, now);
}

double Contest::set_plateau(double window, Time now) {
  plateau_ = static_cast<float>(window);
  plateau_at_ = now;
  return window;
}

// After a loss, CUBIC returns to the window that it had, lingers there, and then grows ever faster.
double Contest::cut(double window, double weight, Time now) {
  // A loss often hits only one of a session's paths, which then gives up more. [SeveralPaths/AgainstCubic]
  const double kept = std::max(0.5, 1 - ((1 - kKept) / std::pow(weight, 0.25)));
  // One that falls short of its last plateau makes room for a newcomer. [AgainstCubic]
  const double plateau = window < plateau_ ? window * (1 + kept) / 2 : window;
  const Seconds climb(std::cbrt((plateau - (window * kept)) / cubic_scale(weight)));
  set_plateau(plateau, now + std::chrono::duration_cast<Duration>(climb));
  free_rate_ = 0;
  slow_start_ = false;
  return window * kept;
}

// CUBIC's curve counts on a long queue, and Reno's line on a short one. [AgainstCubic]
double Contest::grown(double window, double weight, Time now) const {
  const double cubic = plateau_ + (cubic_scale(weight) * std::pow(Seconds(now - plateau_at_).count(), 3));
  const double reno = window + (kPacket * std::pow(weight, 1.5) * 3 * (1 - kKept) / (1 + kKept));
  return std::clamp(cubic, reno, std::max(reno, 1.5 * window));
}

}  // namespace tagwire::transport
