// Plans drains, and turns their samples into the base delay. Beside a rule, in brackets, is a test that fails
// without it.
#include "engine/transport/base_delay.hpp"

#include <bit>

namespace tagwire::transport {
namespace {

using namespace std::chrono_literals;

// Longer than the error of NTP in a data centre, so the senders to different receivers drain together too.
constexpr Duration kShortestDrain = 1ms;
// A drain gives up a quarter of the rate for an eighth of the time, which is 3%.
constexpr std::uint64_t kLengthsInPeriod = 8;
// At 3/4 of the rate, a queue takes four times its own length to go. Two more round trips give the samples.
constexpr int kDelaysToEmpty = 4;
constexpr int kDelaysToSample = 2;
// Less jitter than this fits below the target as it is.
// [ReceiversBehindOnePortKeepItsQueueShortIfTheyHaveNtp]
constexpr Duration kLeastJitter = 24us;
// A NIC varies its moderation, so up to this much jitter is forgotten only slowly.
constexpr Duration kModeration = 200us;

}  // namespace

void BaseDelay::plan(Time now, Duration delay) {
  const Duration needed = std::max(kShortestDrain, (kDelaysToEmpty + kDelaysToSample) * delay);
  const std::uint64_t length = std::bit_ceil(static_cast<std::uint64_t>(needed.count()));
  const std::uint64_t period = kLengthsInPeriod * length;
  const std::uint64_t phase =
      (static_cast<std::uint64_t>(now.time_since_epoch().count()) + clock_.count()) % period;
  // Two swings that are far apart are not jitter. [APathThatIsLongerThanTheTargetIsKeptBusy]
  if (now - end_ > Duration(period)) last_jitter_ = {};
  // It joins a short drain that is under way [Incast]. One late sample must not put it into a long one.
  const bool joins = phase < length && needed == kShortestDrain;
  start_ = now - Duration(phase) + Duration(joins ? 0 : period);
  empty_ = start_ + (kDelaysToEmpty * delay);
  end_ = start_ + Duration(length);
  lowest_ = Duration::max();
  rise_ = fall_ = {};
}

Time BaseDelay::after(Time from, Duration gap) const {
  const Time due = from + gap;
  if (due <= start_ || from >= end_) return due;
  const Time entered = std::max(from, start_);
  return due + std::min((due - entered) / 3, (end_ - entered) / 4);
}

void BaseDelay::sample(Time sent_at, Duration whole, Duration network) {
  if (sent_at >= end_) return finish();
  if (sent_at < empty_) return;
  if (lowest_ != Duration::max()) {
    rise_ = std::max(rise_, network - latest_);
    fall_ = std::max(fall_, latest_ - network);
  }
  latest_ = network;
  lowest_ = std::min(lowest_, whole);
}

void BaseDelay::finish() {
  start_ = kNever;
  if (lowest_ == Duration::max()) return;
  // A queue that empties or fills moves one way, and jitter moves both ways. Each of the two hosts adds some.
  const Duration jitter = std::min(rise_, fall_) * 3 / 2;
  // It counts if two drains find it [WithoutNtpTheyStillShareThatPort], and it is forgotten slowly
  // [NoisyHosts].
  jitter_ = std::max(std::min(jitter, last_jitter_), std::min(jitter_, kModeration) * 7 / 8);
  // A drain that other senders have missed finds their queue, so it takes two in a row to raise the base.
  // [SendersThatJoinOnASlowLinkAreNotTakenForTcp]
  value_ = std::min(lowest_, last_lowest_) + (jitter_ > kLeastJitter ? jitter_ : 0us);
  // [ALongerPathBecomesTheFloorInTheEnd]
  floor_ = floor_ < lowest_ ? floor_ + ((lowest_ - floor_) / 32) : lowest_;
  last_lowest_ = lowest_;
  last_jitter_ = jitter;
  ++drains_;
}

}  // namespace tagwire::transport
