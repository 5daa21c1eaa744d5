// The list of packet sizes to try, and the rounds of probes that choose among them.
#include "engine/transport/path_mtu.hpp"

#include <algorithm>

#include "engine/wire/packet.hpp"

namespace tagwire::transport {
namespace {

constexpr std::uint8_t kMissesToSearch = 3;
constexpr std::uint8_t kRounds = 4;
// A full queue drops large packets first, so the first look after a fall comes soon. The wait then doubles.
constexpr Duration kFirstWait = std::chrono::milliseconds(10);
constexpr std::uint8_t kDoublings = 10;

// MTUs that leave room for the usual tunnels. The first rung stands for the agreed size. The last is the
// short ping, and stands for the smallest.
constexpr std::array<std::size_t, 7> kLadder{wire::kMaxMtu, 8500, 4000, 1500, 1400, 1280, 0};
constexpr std::size_t kShort = kLadder.size() - 1;

constexpr std::uint8_t bit(std::size_t rung) { return static_cast<std::uint8_t>(1U << rung); }

}  // namespace

std::size_t PathMtu::size_of(std::size_t rung) const {
  return rung == 0 ? agreed_ : (rung == kShort ? 0 : kLadder[rung] - overhead_);
}

std::size_t PathMtu::probe_size() const { return size_of(std::countr_zero(unsent_)); }

void PathMtu::on_probe_sent(std::uint64_t number, Time now) {
  const auto rung = static_cast<std::size_t>(std::countr_zero(unsent_));
  numbers_[rung] = number;
  if (rung == 0) sent_at_ = now;
  unsent_ ^= bit(rung);
  in_flight_ |= bit(rung);
}

[[gnu::cold, gnu::noinline]] void PathMtu::on_missed(std::size_t bytes) {
  if (bytes <= wire::kMinDatagram || bytes > datagram_) return;
  // The short ping may have been lost too, and nothing else would bring an answer.
  if (rounds_left_ > 0) return begin_round();
  missed_size_ = std::max(missed_size_, static_cast<std::uint16_t>(bytes));
  if (++misses_ == kMissesToSearch) start();
}

void PathMtu::start() {
  rounds_left_ = kRounds;
  best_ = wire::kMinDatagram;
  in_flight_ = 0;
  begin_round();
}

// Most paths are sound, so the first round tries the agreed size alone.
void PathMtu::begin_round() {
  unsent_ = bit(0) | bit(kShort);
  for (std::size_t rung = 1; rung < kShort && rounds_left_ < kRounds; ++rung) {
    if (best_ < size_of(rung) && size_of(rung) < agreed_) unsent_ |= bit(rung);
  }
}

[[gnu::noinline]] bool PathMtu::search(const wire::Ack& ack, std::size_t largest, Time now) {
  if (rounds_left_ == 0) {
    start();
    return false;
  }
  for (std::size_t rung = 0; rung < kShort; ++rung) {
    if ((in_flight_ & bit(rung)) != 0 && ack.covers(numbers_[rung]))
      best_ = std::max(best_, static_cast<std::uint16_t>(size_of(rung)));
  }
  if (largest >= agreed_) best_ = agreed_;
  if (best_ < agreed_) {
    if (unsent_ != 0 || ack.ranges.back().last < numbers_[kShort]) return false;
    if (!ack.covers(numbers_[kShort]) || --rounds_left_ > 0) {
      begin_round();
      return false;
    }
  }
  missed_size_ = misses_ = rounds_left_ = unsent_ = 0;
  doublings_ = best_ < datagram_ ? 0 : std::min<std::uint8_t>(doublings_ + 1, kDoublings);
  next_search_ = best_ < agreed_ ? now + (kFirstWait * (1 << doublings_)) : kNever;
  return best_ < std::exchange(datagram_, best_);
}

}  // namespace tagwire::transport
