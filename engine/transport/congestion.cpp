// The rules that grow, cut and pace the congestion window, from delay, advice, ECN marks and loss.
#include "engine/transport/congestion.hpp"

#include <cmath>

namespace tagwire::transport {
namespace {

using namespace std::chrono_literals;

// The queue that a window of 1,500 bytes may keep, or 3/4 of the base delay if that is more. A larger window
// may keep less, so it yields first. A 1 MiB buffer at 100 Gb/s holds 84 us.
constexpr Duration kQueue = 40us;
// No target is lower than this, so a shorter delay needs no drain.
constexpr Duration kShortDelay = 16us;
// Less than this share of the allowed queue is no queue.
constexpr double kQueued = 0.25;

constexpr double kGain = 0.3;
// A round adds at most this many times the window's square root, which is about what TCP's rounds add.
constexpr double kGrowth = 4;
// After this many rounds with no queue there is room to spare, and growth speeds up with each further one.
constexpr int kClearRounds = 4;
constexpr double kFastestGrowth = 0.125;
// A round goes this share of the way to the mean rate.
constexpr double kSharing = 0.25;

// A loss behind this much of a host's backlog is its ring overflowing.
constexpr Duration kHostQueue = 500us;
constexpr int kRoundsAfterLoss = 16;
constexpr float kLossRatePackets = 128;

// How far a sender that is late may catch up, and the longest wait between two packets.
constexpr Duration kBurst = 250us;
constexpr Duration kLongestGap = 5ms;

// A factor that leaves the choice to the others.
constexpr double kNoSay = 2;

double ns(Duration duration) { return static_cast<double>(duration.count()); }
Duration duration_of(double ns) { return Duration(static_cast<Duration::rep>(ns)); }

}  // namespace

std::size_t Congestion::unpaced(Time now) const {
  if (spacing_ > 0 && (small() || base_.draining(now))) return 0;
  if (spacing_ == 0 || least_spacing_ == 0) return window_;
  const double due = ns(std::min(now - next_send_, kBurst)) / least_spacing_;
  return static_cast<std::size_t>(std::min(due, static_cast<double>(window_)));
}

void Congestion::pace(std::size_t bytes, Time now) {
  const auto size = static_cast<double>(bytes);
  last_sent_ = now;
  last_bytes_ = static_cast<std::uint32_t>(bytes);
  if (small()) {
    round_.used = true;
    next_send_ = base_.after(now, duration_of(spacing_ * size));
  } else if (base_.draining(now)) {
    next_send_ =
        base_.after(std::max({next_send_, now - kBurst, base_.start()}), duration_of(spacing_ * size));
  } else {
    next_send_ = std::max(next_send_, now - kBurst) + duration_of(least_spacing_ * size);
  }
}

[[gnu::noinline]] void Congestion::on_drained(Time sent_at, Duration whole, Duration network) {
  const Duration before = base_.value();
  base_.sample(sent_at, whole, network);
  round_.drained = true;
  // The window has been giving way to a long queue that turns out to be somebody else's.
  slow_start_ |= (base_.value() / 2) - 1ms > before;
}

void Congestion::on_lost(Time sent_at) {
  if (sent_at < cut_at_) return;
  ++round_.lost;
  const Duration floor = base_.floor();
  round_.lost_in_queue |= latest_delay_ > kShortDelay && latest_delay_ - (floor / 32) - 4us > floor;
}

std::uint64_t Congestion::take_report() {
  wants_advice_ = false;
  return rates_to_report_ > 0 ? static_cast<std::uint64_t>(rate_) : 0;
}

void Congestion::on_advice(const wire::Advice& advice, Time now) {
  base_.set_clock(Duration(advice.clock - static_cast<std::uint64_t>(now.time_since_epoch().count())));
  room_ = std::clamp<std::uint64_t>(advice.room, kInitialWindow, max_window_);
  mean_rate_ = static_cast<float>(advice.mean_rate);
}

void Congestion::end_round(Time now) {
  const bool calm = !round_.used && round_.delay - (kShortDelay / 2) <= base_.value() && round_.delay < 1ms &&
                    round_.lost == 0 && round_.marked == 0 && loss_rate_ == 0 && mark_rate_ == 0 &&
                    window_ >= kInitialWindow && base_.start() == kNever;
  if (!calm) {
    adjust(now);
  } else if (spacing_ > 0) {
    limit_bursts();
  }
  round_ = {};
  round_start_ = now;
}

[[gnu::noinline]] void Congestion::adjust(Time now) {
  const double most = std::min(loss_factor(now), mark_factor());
  if (round_.delay != Duration::max() && !base_.measuring(now)) {
    follow_delay(most, now);
  } else if (most < 1) {
    resize(static_cast<double>(window_) * most);
    if (spacing_ * static_cast<double>(datagram_) < ns(kLongestGap)) spacing_ /= static_cast<float>(most);
  }
  if (small()) next_send_ = base_.after(last_sent_, duration_of(static_cast<double>(spacing_) * last_bytes_));
  if (spacing_ == 0) next_send_ = {};
}

// `most` is the largest factor that marks and losses allow.
void Congestion::follow_delay(double most, Time now) {
  const double whole = std::max(ns(round_.whole), 1.0);
  const double delay = ns(round_.delay);
  const double base = base_.value() == Duration::max() ? whole : ns(base_.value());
  const double allowed =
      std::max(base * 3 / 4, ns(kQueue)) * std::pow(1500 / static_cast<double>(window_), 0.125);
  const double target = base + allowed;
  const double queue = (delay - base) / allowed;
  const auto packet = static_cast<double>(datagram_);

  // Below one packet the window stands for a pause after each acknowledgement, which a new target must not
  // change.
  if (packets() < 1 && target_ > 0) resize(packet / (1 + (((1 / packets()) - 1) * target_ / target)));
  target_ = static_cast<float>(target);
  const auto old = static_cast<double>(window_);
  if (rate_ == 0) rate_ = static_cast<float>(1e9 * old / whole);

  double factor = std::min(most, delay_factor(delay, target, queue > kQueued));
  if (const double share = round_.used ? share_factor(queue) : 1; share != 1)
    factor = (slow_start_ && share < 1 ? 1 : factor) * share;
  if (round_.drained || (!round_.used && window_ >= kInitialWindow)) factor = std::min(factor, 1.0);
  if (factor < 1) clear_rounds_ = std::min(clear_rounds_, 0);
  slow_start_ &= factor >= 1;
  // What is not on the path waits in the hosts, and must fit the receiver's room.
  const double on_path = old * delay / whole;
  resize(std::min(std::max(old * factor, packet * std::min(1.0, target / ns(kLongestGap))),
                  std::max(old * 7 / 8, static_cast<double>(room_) + on_path)));

  const auto window = static_cast<double>(window_);
  const double cycle =
      small() ? target + (std::min(1.0, packets()) * (std::max(delay, base) - target)) : whole;
  const bool delayed = round_.delay > kShortDelay || mean_rate_ > 0;
  // A round that delivered little says nothing about the rate.
  const double delivered = std::min(
      std::min(ns(now - round_start_), 2 * whole) / static_cast<double>(round_.bytes), 4 * whole / window);
  spacing_ = static_cast<float>(small() ? cycle / window : (delayed ? delivered : 0));
  limit_bursts();
  rate_ = static_cast<float>(1e9 * window / cycle);
  const bool crowded = queue > kQueued || mark_rate_ > 0 || clear_rounds_ < 0;
  rates_to_report_ = static_cast<std::uint8_t>(crowded ? kClearRounds : std::max(rates_to_report_ - 1, 0));
  wants_advice_ = round_.used && (delayed || rates_to_report_ > 0 || window > old);

  // A sender with little to send makes no queue, and one that starts alone has none yet.
  const bool bulk = round_.used || (round_.delay > 1ms && round_.bytes > 2 * kInitialWindow);
  if (bulk && delayed && (!slow_start_ || mean_rate_ > 0)) {
    // The base moves less than the delay does, which keeps all senders to one period.
    base_.plan(now, duration_of(std::max(delay, 1.5 * base)));
  } else {
    base_.cancel();
  }
  mean_rate_ = 0;
}

double Congestion::delay_factor(double delay, double target, bool queued) {
  clear_rounds_ = std::min(clear_rounds_ + 1, queued || mark_rate_ > 0 ? 0 : 8 * kClearRounds);
  slow_start_ &= !queued;
  const auto window = static_cast<double>(window_);
  // Below one packet, a sample is many round trips old when it is used. A full step would make the queue
  // swing.
  double step = std::min(kGain * std::min(1.0, packets()) * (target - delay) / std::max(target, delay),
                         kGrowth / std::sqrt(window));
  if (small() && clear_rounds_ > 2) step = std::max(step, 0.04);
  if (clear_rounds_ > 0)
    step = std::min(kFastestGrowth, step * std::pow(1.25, std::max(clear_rounds_ - kClearRounds, 0)));
  if (slow_start_) step = std::min(1.0, static_cast<double>(round_.bytes) / window);
  // What a newcomer takes for the base may be the queue of the others.
  const bool unsure = !base_.confirmed() && mean_rate_ > 0 && delay > ns(kQueue + (kShortDelay / 2));
  return 1 + (unsure ? std::min(step, 0.0) : step);
}

// Senders to one receiver may have different bottlenecks, so one moves only if its own path agrees.
double Congestion::share_factor(double queue) const {
  if (mean_rate_ == 0) return 1;
  const double ratio = mean_rate_ / rate_;
  const double factor = 1 + std::min(kSharing * (ratio - 1), 1.0);
  const bool signalled = round_.lost > 0 || round_.marked > 0;
  if (ratio > 1) return !signalled && queue < 4 ? factor : 1;
  if (!base_.confirmed()) return std::clamp(2 * ratio, 0.125, factor);
  return signalled || queue > kQueued ? factor : 1;
}

// As DCTCP: a cut by half the share of packets that have lately been marked.
double Congestion::mark_factor() {
  const float share = std::min(1.0F, static_cast<float>(round_.marked) / static_cast<float>(round_.acked));
  mark_rate_ += (share - mark_rate_) / 8;
  if (mark_rate_ < 1e-3F) mark_rate_ = 0;
  return round_.marked == 0 ? kNoSay : 1 - (mark_rate_ / 2 * std::min(1.0, packets()));
}

// Without a queue, a loss may as well be a bad cable's, which a smaller window does not mend. But it may
// be a policer's too, so there is a limit.
double Congestion::loss_factor(Time now) {
  const auto sent = static_cast<float>(round_.acked + round_.lost);
  const float share = static_cast<float>(round_.lost) / sent;
  loss_rate_ += (share - loss_rate_) * std::min(1.0F, sent / kLossRatePackets);
  if (loss_rate_ < 1e-3F) loss_rate_ = 0;
  if (round_.lost == 0) return kNoSay;

  const double tolerated = 0.02 + (latest_delay_ > kShortDelay ? 0 : 0.25 / std::sqrt(1 + packets()));
  const bool backlog = round_.whole != Duration::max() && round_.whole - kHostQueue > base_.floor();
  if (!round_.lost_in_queue && !backlog && loss_rate_ <= tolerated) return kNoSay;
  cut_at_ = now;
  wants_advice_ = true;
  clear_rounds_ = -kRoundsAfterLoss;
  slow_start_ = false;
  // To CUBIC's 7/10, or by less if that is enough to empty the queue. A heavy loss cuts deeper.
  const double keep =
      round_.lost_in_queue ? std::clamp(ns(base_.floor()) / std::max(ns(latest_delay_), 1.0), 0.7, 0.9) : 0.7;
  return std::clamp<double>(1 - share, 0.25, keep);
}

// A window goes out no faster than a little above its own rate, or a long path's would overflow a buffer.
void Congestion::limit_bursts() {
  least_spacing_ = static_cast<float>(ns(round_.delay) / static_cast<double>(window_) * 16 / 17);
}

void Congestion::resize(double window) {
  window_ = static_cast<std::size_t>(std::lround(std::clamp(window, 4.0, static_cast<double>(max_window_))));
}

}  // namespace tagwire::transport
