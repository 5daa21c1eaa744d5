// The rules that grow, cut and pace the congestion window, from delay, advice, ECN marks and loss. Beside
// each rule, in brackets, is a test in `tests/sim` that fails without it.
#include "engine/transport/congestion.hpp"

#include <cmath>
#include <utility>

namespace tagwire::transport {
namespace {

using namespace std::chrono_literals;

// The queue that a window of 1,500 bytes may keep. A 1 MiB buffer at 100 Gb/s holds 84 us.
constexpr Duration kQueue = 40us;
// No target is lower than this, so a shorter delay needs no drain.
constexpr Duration kShortDelay = 16us;
// Less than this share of the allowed queue is no queue.
constexpr double kQueued = 0.25;

constexpr double kGain = 0.3;
// After this many rounds with no queue there is room to spare.
constexpr std::int8_t kClearRounds = 4;
// A round goes this share of the way to the mean rate.
constexpr double kSharing = 0.25;

constexpr float kLossRatePackets = 128;

// Our own senders do not keep a queue this long, even when they share cores.
constexpr Duration kTcpQueue = 30ms;

// The longest wait between two packets.
constexpr Duration kLongestGap = 5ms;

// A factor that leaves the choice to the others.
constexpr double kNoSay = 2;

double ns(Duration duration) { return static_cast<double>(duration.count()); }
Duration duration_of(double ns) { return Duration(static_cast<Duration::rep>(ns)); }

}  // namespace

[[gnu::noinline]] void Congestion::on_drained(Time sent_at, Duration whole, Duration network) {
  const Duration last = base_.last_found();
  base_.sample(sent_at, whole, network);
  if (base_.start() == kNever)
    contest_.on_drained(base_.last_found(), last, base_.floor(), duration_of(target_));
}

void Congestion::on_lost(Time sent_at) {
  if (sent_at < cut_at_) return;
  ++round_.lost;
  // A buffer may be shorter than the target. [FlowsFromAnotherZoneShareAPortWithAShortBuffer]
  const Duration floor = base_.floor();
  round_.lost_in_queue |= latest_delay_ > kShortDelay && latest_delay_ - (floor / 32) - 4us > floor;
}

// [JitterOnALongPathIsNeitherLossNorReplay]
void Congestion::on_loss_undone(Time sent_at) {
  round_.lost = 0;
  round_.lost_in_queue = false;
  loss_rate_ = 0;
  if (sent_at >= cut_at_ || uncut_window_ == 0) return;
  window_ = std::max<std::size_t>(window_, std::exchange(uncut_window_, 0));
  slow_start_ = was_slow_start_;
  clear_rounds_ = 0;
}

std::uint64_t Congestion::take_report() {
  wants_advice_ = false;
  return crowded() ? static_cast<std::uint64_t>(rate_ + rate_beside_) : 0;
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
  } else {
    rates_to_report_ = 0;
    if (pacer_.paces()) pacer_.set({pacer_.pace().usual, least_spacing()}, base_);
  }
  round_ = {};
  round_start_ = now;
}

[[gnu::noinline]] void Congestion::adjust(Time now) {
  // One sample that waited long in a host must not hide the queue that others show.
  // [SendersThatShareCoresLoseLittle]
  if (round_.prompt_delay != Duration::max()) round_.delay = round_.prompt_delay;
  const double most = std::min(loss_factor(now), mark_factor());
  const bool measured = round_.delay != Duration::max();
  if (!contest_.on() && measured && meets_foreign_queue(now)) {
    contest_.start(static_cast<double>(window_), latest_delay_, now);
    base_.cancel();
    return compete(/*lost=*/false, now);
  }
  if (contest_.on()) return compete(most < 1, now);
  if (measured && !base_.measuring(now)) return follow_delay(most, now);
  // The delay in a drain says nothing, but losses and marks still count. [Incast]
  Pacer::Pace pace = pacer_.pace();
  if (most < 1) {
    resize(static_cast<double>(window_) * most);
    if (pace.usual * static_cast<double>(datagram_) < ns(kLongestGap)) pace.usual /= static_cast<float>(most);
  }
  pace.timed = small();
  pacer_.set(pace, base_);
}

bool Congestion::meets_foreign_queue(Time now) {
  const Duration target = duration_of(delays().target);
  const float free_rate = round_.delay <= target && round_.used ? rate_ + rate_beside_ : 0;
  // TCP's slow start can overflow a long queue before five rounds have shown it. [AgainstCubic]
  const bool overflowed = cut_at_ == now && latest_delay_ - kTcpQueue > base_.floor();
  return contest_.watch(round_.delay, target, free_rate) || overflowed;
}

void Congestion::compete(bool lost, Time now) {
  const bool grows = round_.used && !base_.measuring(now);
  const double window =
      contest_.after({static_cast<double>(window_), grows ? static_cast<double>(round_.bytes) : 0, lost,
                      latest_delay_, weight(), rate_beside_},
                     now);
  resize(std::max(window, 2.0 * static_cast<double>(datagram_) * weight()));
  on_path_ = window_;
  slow_start_ = false;
  clear_rounds_ = 0;
  if (round_.delay == Duration::max() || base_.measuring(now)) return;
  const Delays seen = delays();
  target_ = static_cast<float>(seen.delay);
  set_pace(seen, now);
  rates_to_report_ = kClearRounds;
  plan_drain(seen, now);
}

Congestion::Delays Congestion::delays() const {
  const double whole = std::max(ns(round_.whole), 1.0);
  const double base = base_.value() == Duration::max() ? whole : ns(base_.value());
  // A long path may keep a longer queue. [OneFlowFills100GigabitsAtOneMillisecond]
  const double allowed = std::max(base * 3 / 4, ns(kQueue));
  // A larger window may keep less, so it yields first. [ReceiversBehindOnePortKeepItsQueueShortIfTheyHaveNtp]
  const double scale = std::pow(1500 / static_cast<double>(window_), 0.125);
  return {whole, ns(round_.delay), base, base + (allowed * scale)};
}

// One that shares its receiver drains with the others.
// [SendersBehindSlowLinksDoNotHoldBackOneBehindAFastLink]
bool Congestion::delayed() const { return round_.delay > kShortDelay || mean_rate_ > 0; }

// `most` is the largest factor that marks and losses allow.
void Congestion::follow_delay(double most, Time now) {
  const Delays seen = delays();
  const auto packet = static_cast<double>(datagram_);

  // Below one packet, the pause between packets stays when the target moves.
  // [APathThatBecomesLongerIsFilledAgain]
  if (packets() < 1 && target_ > 0) resize(packet / (1 + (((1 / packets()) - 1) * target_ / seen.target)));
  target_ = static_cast<float>(seen.target);
  const auto old = static_cast<double>(window_);
  if (rate_ == 0) rate_ = static_cast<float>(1e9 * old / seen.whole);

  double factor = std::min(most, delay_factor(seen));
  factor = round_.used ? factor * share_factor(seen) : std::min(factor, 1.0);
  slow_start_ &= factor >= 1;
  // A sender that has yielded still sends often enough to see that the queue has gone. [BesideCubic]
  const double wanted = std::max(old * factor, packet * std::min(1.0, seen.target / ns(kLongestGap)));
  // What is not on the path waits in the hosts, and must fit the receiver's room.
  // [AReceiverThatFallsBehindGetsNoMoreThanItsRingHolds]
  on_path_ = static_cast<std::size_t>(old * std::min(1.0, seen.delay / seen.whole));
  resize(std::min(wanted, static_cast<double>(room_ + on_path_)));
  set_pace(seen, now);

  // It reports its rate after a loss too [FlowsFromAnotherZoneShareAPortWithAShortBuffer], and for some
  // rounds after the queue has gone [NoisyHosts].
  const bool held_back = seen.queue() > kQueued || clear_rounds_ < 0;
  rates_to_report_ = static_cast<std::uint8_t>(held_back ? kClearRounds : std::max(rates_to_report_ - 1, 0));
  wants_advice_ = round_.used && (delayed() || crowded() || static_cast<double>(window_) > old);
  plan_drain(seen, now);
}

void Congestion::plan_drain(const Delays& seen, Time now) {
  if (round_.used && delayed()) {
    // The base moves less than the delay does, which keeps all senders to one period.
    // [SendersFromThisZoneAndAnotherShareAPort]
    base_.plan(now, duration_of(std::max(seen.delay, 1.5 * seen.base)));
  } else {
    base_.cancel();
  }
  mean_rate_ = 0;
}

double Congestion::delay_factor(const Delays& seen) {
  // A host that was off its core has not seen whether there was a queue. [SendersThatShareCoresLoseLittle]
  const bool clear = seen.queue() <= kQueued && seen.whole - seen.delay < ns(kHostQueue);
  clear_rounds_ = static_cast<std::int8_t>(std::min(clear_rounds_ + 1, clear ? 8 * kClearRounds : 0));
  // A delay of milliseconds may be TCP's queue, which swings. [AgainstCubic]
  slow_start_ &= seen.queue() <= (seen.base > ns(Contest::kLongQueue) ? 1 : kQueued);
  const auto window = static_cast<double>(window_);
  // Below one packet, a sample is many round trips old when it is used, so the step is smaller. [Incast]
  const double gain = kGain * std::min(1.0, packets());
  // A round adds about what TCP's rounds add, at most. [ABufferShorterThanTheDelayTargetLosesLittle]
  double step = std::min(gain * (seen.target - seen.delay) / std::max(seen.target, seen.delay),
                         4 * weight() / std::sqrt(window));
  // With room to spare, growth speeds up. [FlowsFromAnotherZoneShareAPortWithAShortBuffer]
  if (clear_rounds_ > 0)
    step = std::min(0.125, step * std::pow(1.25, std::max(clear_rounds_ - kClearRounds, 0)));
  // [OneFlowFills100GigabitsAtOneMillisecond]
  if (slow_start_) step = std::min(1.0, static_cast<double>(round_.bytes) / window);
  // What a newcomer takes for the base may be the queue of the others.
  // [SendersFromThisZoneAndAnotherShareAPort]
  const bool unsure = !base_.confirmed() && mean_rate_ > 0 && seen.delay > ns(kQueue + (kShortDelay / 2));
  return 1 + (unsure ? std::min(step, 0.0) : step);
}

// Towards the mean rate of the receiver's senders. [NearAndFarSendersShareAPort]
double Congestion::share_factor(const Delays& seen) const {
  if (mean_rate_ == 0) return 1;
  const double ratio = mean_rate_ / (rate_ + rate_beside_);
  const double factor = 1 + std::min(kSharing * (ratio - 1), 1.0);
  // A newcomer to a crowd goes most of the way at once. [Incast]
  if (ratio <= 1 && !base_.confirmed()) return std::clamp(2 * ratio, 0.125, factor);
  // They may have different bottlenecks, so one moves only if its own path agrees.
  // [SendersBehindSlowLinksDoNotHoldBackOneBehindAFastLink]
  if (ratio > 1) return seen.queue() < 4 ? factor : 1;
  if (round_.lost + round_.marked > 0) return factor;  // [EcnKeepsTheQueueShorterThanDelayAloneDoes]
  // A far sender's allowed queue is long. [SendersFromThisZoneAndAnotherShareAPort]
  return seen.queue() > kQueued || seen.delay - seen.base > ns(kQueue) * kQueued ? factor : 1;
}

// As DCTCP: a cut by half the share of packets that have lately been marked.
// [EcnKeepsTheQueueShorterThanDelayAloneDoes]
double Congestion::mark_factor() {
  const float share = std::min(1.0F, static_cast<float>(round_.marked) / static_cast<float>(round_.acked));
  mark_rate_ += (share - mark_rate_) / 8;
  if (mark_rate_ < 1e-3F) mark_rate_ = 0;
  return round_.marked == 0 ? kNoSay : 1 - (mark_rate_ / 2);
}

double Congestion::loss_factor(Time now) {
  const auto sent = static_cast<float>(round_.acked + round_.lost);
  const float share = static_cast<float>(round_.lost) / sent;
  loss_rate_ += (share - loss_rate_) * std::min(1.0F, sent / kLossRatePackets);
  if (loss_rate_ < 1e-3F) loss_rate_ = 0;
  if (loss_rate_ <= kToleratedLoss) lossy_cuts_ = 0;
  if (round_.lost == 0) return kNoSay;

  // Without a queue, a loss may as well be a bad cable's, which a smaller window does not mend. But it may be
  // a policer's too, so there is a limit. A small window measures its rate roughly.
  // [RandomLossIsNotCongestion]
  const double tolerated =
      kToleratedLoss + (latest_delay_ > kShortDelay ? 0 : 0.25 / std::sqrt(1 + packets()));
  // A loss behind a host's backlog is its ring overflowing. [SendersThatOverflowThatRingTogetherSlowDown]
  const bool backlog = round_.whole != Duration::max() && round_.whole - kHostQueue > base_.floor();
  if (!contest_.on() && !round_.lost_in_queue && !backlog && loss_rate_ <= tolerated) return kNoSay;
  cut_at_ = now;
  uncut_window_ = static_cast<std::uint32_t>(window_);
  clear_rounds_ = -2;
  was_slow_start_ = std::exchange(slow_start_, false);
  if (loss_rate_ > kToleratedLoss && lossy_cuts_ < 255) ++lossy_cuts_;
  // To CUBIC's 7/10, or by less if that empties the queue. [FlowsFromAnotherZoneShareAPortWithAShortBuffer]
  const double keep =
      round_.lost_in_queue ? std::clamp(ns(base_.floor()) / std::max(ns(latest_delay_), 1.0), 0.7, 0.9) : 0.7;
  // A heavy loss cuts deeper. [Incast]
  return std::clamp<double>(1 - share, 0.25, keep);
}

void Congestion::set_pace(const Delays& seen, Time now) {
  const auto window = static_cast<double>(window_);
  // The smaller a window, the more its pace follows the target and not the latest sample. [Incast]
  const double cycle = small()
                           ? std::lerp(seen.target, std::max(seen.delay, seen.base), std::min(1.0, packets()))
                           : seen.whole;
  // A drain slows what was delivered, and not what the window allows. [NoisyHosts]
  const double delivered =
      std::min(std::min(ns(now - round_start_), 2 * seen.whole) / static_cast<double>(round_.bytes),
               4 * seen.whole / window);
  const double usual = small() ? cycle / window : (delayed() ? delivered : 0);
  Pacer::Pace pace{static_cast<float>(usual), least_spacing(), small()};
  // A long round trip has room for long bursts. [ASenderThatIsOftenOffItsCoreKeepsItsShare]
  pace.burst = std::max(pace.burst, std::chrono::duration_cast<decltype(pace.burst)>(round_.delay / 32));
  pacer_.set(pace, base_);
  rate_ = static_cast<float>(1e9 * window / cycle);
}

// A window goes out no faster than a little above its own rate, or a long path's would overflow a buffer.
// [FlowsFromAnotherZoneShareAPortWithAShortBuffer]
float Congestion::least_spacing() const {
  return static_cast<float>(ns(round_.delay) / static_cast<double>(window_) * 16 / 17);
}

void Congestion::resize(double window) {
  window_ = static_cast<std::size_t>(std::lround(std::clamp(window, 4.0, static_cast<double>(max_window_))));
}

}  // namespace tagwire::transport
