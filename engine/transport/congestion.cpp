// The rules that grow, cut and pace the congestion window, from delay, ECN marks and loss.
#include "engine/transport/congestion.hpp"

#include <cmath>

namespace tagwire::transport {
namespace {

using namespace std::chrono_literals;

// The target for the largest window, and what each halving adds, so that large flows yield first. With 500
// flows it comes to about 50 us, and a 1 MiB buffer at 100 Gb/s holds 84. On a longer path it is 5/4 of
// the base.
constexpr Duration kLowestTarget = 32us;
constexpr Duration kRisePerHalving = 2us;
// From here on it is twice the base, since the link may be so slow that one packet is a long queue.
constexpr Duration kLongPath = 150us;

// A cut aims a little below the base, which is how a base that was measured too high comes down.
constexpr double kUndershoot = 0.9;
constexpr double kDeepestCut = 0.5;
constexpr unsigned kCutsPerPause = 2;
constexpr double kPacedGain = 0.25;
// Between two packets of the smallest window.
constexpr Duration kLongestGap = 5ms;
// When the base is measured again.
constexpr std::uint16_t kRoundsFarAbove = 12;
constexpr std::uint16_t kPacedRounds = 16384;

// A round adds this many times the window's square root: a tenth to one packet, and 4 KiB to the largest.
constexpr double kGrowth = 4;
// After this many rounds with no queue there is room to spare, and growth doubles with each further one.
constexpr std::uint8_t kClearRounds = 6;
constexpr double kFastestGrowth = 0.5;

// Less than this, and 1/16 of the base, is jitter.
constexpr Duration kNetworkQueue = 3us;
// A loss behind this much of a host's backlog is its ring overflowing.
constexpr Duration kHostQueue = 500us;
constexpr double kLossCut = 0.7;
constexpr float kLossRatePackets = 128;

// A factor that leaves the choice to the others.
constexpr double kNoSay = 2;

double ratio(Duration a, Duration b) {
  return static_cast<double>(a.count()) / static_cast<double>(b.count());
}

Duration times(Duration duration, double factor) {
  return Duration(static_cast<Duration::rep>(static_cast<double>(duration.count()) * factor));
}

}  // namespace

Congestion::Congestion(std::size_t datagram) : datagram_(datagram) {
  forget_base();
  resize(kInitialWindow);
}

void Congestion::pace() {
  next_send_ = paced() ? last_sent_ + times(pace_delay_,
                                            static_cast<double>(last_bytes_) / static_cast<double>(window_))
                       : Time();
}

Duration Congestion::lower_base(std::size_t bytes, Duration whole) {
  const std::size_t quarter =
      bytes * base_.size() <= datagram_ ? 0 : (std::min(bytes, datagram_) - 1) * base_.size() / datagram_;
  if (whole >= base_[quarter]) return base_[quarter];
  for (Duration& base : std::span(base_).first(quarter + 1)) base = std::min(base, whole);
  return whole;
}

void Congestion::on_delay(std::size_t bytes, Duration whole, Duration network) {
  const Duration base = lower_base(bytes, whole);
  const Duration by_base = base >= kLongPath ? 2 * base : (yielding_ ? Duration() : base + (base / 4));
  const Duration excess = network - std::max(target_, by_base);
  round_.whole = std::min(round_.whole, whole);
  // The lowest of two samples would favour a flow over one that gets only one.
  if (excess >= round_.excess && !paced()) return;
  round_.excess = excess;
  round_.delay = network;
  round_.base = base;
}

void Congestion::on_acked(std::size_t packets, std::size_t bytes, std::uint32_t marks) {
  round_.acked += static_cast<std::uint32_t>(packets);
  round_.marked += marks;
  if (slow_start_ && round_.used && measured() && !queued() && round_.marked == 0)
    window_ = std::min(kMaxWindow, window_ + bytes);
}

bool Congestion::queued() const { return round_.delay > round_.base + (round_.base / 16) + kNetworkQueue; }

// A paced flow's sample is old by its next packet, and the more so the smaller its window. To act on all
// of it would make the queue swing.
double Congestion::freshness() const {
  return queued() ? std::min(1.0, 2 * static_cast<double>(window_) / static_cast<double>(datagram_)) : 1;
}

// One of many flows, on a path that is known to be short, takes small steps.
bool Congestion::gentle() const { return paced() && round_.delay - round_.excess == target_; }

double Congestion::growth() {
  clear_rounds_ =
      queued() || mark_rate_ > 0 ? 0 : std::min<std::uint8_t>(clear_rounds_ + 1, 2 * kClearRounds);
  const int doublings = std::max(clear_rounds_ - kClearRounds, 0);
  return 1 +
         std::min(kFastestGrowth, std::ldexp(kGrowth / std::sqrt(static_cast<double>(window_)), doublings));
}

double Congestion::delay_factor() const {
  if (!measured()) return 1;
  const Duration target = round_.delay - round_.excess;
  if (gentle()) return 1 - (kPacedGain * freshness() * ratio(round_.excess, std::max(round_.delay, target)));
  return round_.excess > 0us ? std::max(kDeepestCut, kUndershoot * ratio(round_.base, round_.delay)) : kNoSay;
}

// As DCTCP: a cut by half the share of packets that have lately been marked.
double Congestion::mark_factor() {
  const float share = std::min(1.0F, static_cast<float>(round_.marked) / static_cast<float>(round_.acked));
  mark_rate_ += (share - mark_rate_) / 8;
  if (mark_rate_ < 1e-3F) mark_rate_ = 0;
  if (round_.marked == 0) return kNoSay;
  return 1 - ((paced() ? kPacedGain * freshness() : mark_rate_) / 2);
}

// Without a queue, a loss may as well be a bad cable's, which a smaller window does not mend. But it may
// be a policer's too, so there is a limit.
double Congestion::loss_factor() {
  const auto packets = static_cast<float>(round_.acked + round_.lost);
  const float share = static_cast<float>(round_.lost) / packets;
  loss_rate_ += (share - loss_rate_) * std::min(1.0F, packets / kLossRatePackets);
  if (loss_rate_ < 1e-3F) loss_rate_ = 0;
  if (round_.lost == 0) return kNoSay;

  const double tolerated =
      0.02 + (0.25 / std::sqrt(1 + (static_cast<double>(window_) / static_cast<double>(datagram_))));
  const bool congested = queued() || (measured() && round_.whole > round_.base + kHostQueue);
  if (!congested && loss_rate_ <= tolerated) return kNoSay;
  // Where growth is slowed and cuts are not, some random loss would hold a small window down for good.
  const double weight =
      measured() && gentle() && round_.excess < 0us && loss_rate_ <= tolerated ? freshness() / 2 : 1;
  return 1 - (weight * std::clamp<double>(share, 1 - kLossCut, 0.75));
}

void Congestion::end_round(Time now) {
  const bool calm = round_.excess <= 0us && round_.lost == 0 && round_.marked == 0 && loss_rate_ == 0 &&
                    mark_rate_ == 0 && !just_cut_ && !yielding_;
  const bool may_grow = window_ < (round_.used ? kMaxWindow : kInitialWindow);
  if (may_grow || !calm) {
    const double factor = std::min({may_grow ? growth() : 1, delay_factor(), mark_factor(), loss_factor()});
    if (factor < 1) clear_rounds_ = 0;
    slow_start_ &= factor >= 1;

    if (measured())
      pace_delay_ = std::max(round_.delay - times(round_.excess, 1 - (freshness() / 2)), round_.base);
    doubt_base();
    // One flow's cut may be too shallow to get below its base, so every few it lets all of its queue go.
    const bool pause = just_cut_ && !paced() && round_.delay - round_.excess > target_ &&
                       round_.base < kLongPath && cuts_++ % kCutsPerPause == 0;
    resize(static_cast<double>(window_) * factor);
    pace();
    if (pause) next_send_ = now + round_.base;
  }
  round_ = {};
}

// A path that has become longer looks like a queue that no window drains. Measuring the base again is
// safe, since one that is too high comes down by itself.
[[gnu::noinline]] void Congestion::doubt_base() {
  // A queue that outlasts a cut is others', and may have been there when the base was measured.
  if (measured()) yielding_ = queued() && (yielding_ || just_cut_);
  just_cut_ = measured() && round_.excess > 0us;

  // Many flows that all joined a full queue took it for the base, and only their losses say otherwise.
  if (paced() && measured() && !gentle() && round_.lost > 0 && round_.base < kLongPath)
    lower_base(datagram_, times(round_.base, kLossCut));

  const bool far_above =
      paced() && measured() && round_.lost == 0 && round_.excess > (gentle() ? round_.delay / 3 : 0us);
  rounds_far_above_ = far_above ? rounds_far_above_ + 1 : 0;
  paced_rounds_ = paced() ? paced_rounds_ + 1 : 0;
  if (rounds_far_above_ < kRoundsFarAbove && paced_rounds_ < kPacedRounds) return;
  rounds_far_above_ = paced_rounds_ = 0;
  forget_base();
}

[[gnu::noinline]] void Congestion::resize(double window) {
  const double floor = std::clamp(ratio(pace_delay_, kLongestGap), 1.0 / 128, 1.0);
  window = std::clamp(window, floor * static_cast<double>(datagram_), static_cast<double>(kMaxWindow));
  window_ = static_cast<std::size_t>(std::lround(window));
  target_ = kLowestTarget + times(kRisePerHalving, std::log2(static_cast<double>(kMaxWindow) / window));
}

}  // namespace tagwire::transport
