// Works out when the next packet may go.
#include "engine/transport/pacer.hpp"

namespace tagwire::transport {
namespace {

Duration time_for(std::size_t bytes, double spacing) {
  return Duration(static_cast<Duration::rep>(static_cast<double>(bytes) * spacing));
}

}  // namespace

void Pacer::set(const Pace& pace, const BaseDelay& base) {
  pace_ = pace;
  // A new pace applies to the wait that has begun. [Incast]
  if (pace.timed) next_send_ = base.after(last_sent_, time_for(last_bytes_, pace.usual));
  if (!paces()) next_send_ = {};
}

std::size_t Pacer::allowance(std::size_t window, const BaseDelay& base, Time now) const {
  if (paces() && (pace_.timed || base.draining(now))) return 0;
  if (!paces() || pace_.least == 0) return window;
  const auto due =
      static_cast<double>(std::min<Duration>(now - next_send_, pace_.burst).count()) / pace_.least;
  return static_cast<std::size_t>(std::min(due, static_cast<double>(window)));
}

void Pacer::on_sent(std::size_t bytes, const BaseDelay& base, Time now) {
  last_sent_ = now;
  last_bytes_ = static_cast<std::uint32_t>(bytes);
  if (pace_.timed) {
    next_send_ = base.after(now, time_for(bytes, pace_.usual));
  } else if (base.draining(now)) {
    next_send_ =
        base.after(std::max({next_send_, now - pace_.burst, base.start()}), time_for(bytes, pace_.usual));
  } else {
    next_send_ = std::max(next_send_, now - pace_.burst) + time_for(bytes, pace_.least);
  }
}

}  // namespace tagwire::transport
