// Decides when an endpoint must pause, and start none of its peers' new requests.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tagwire::ops {

// Requests that arrive during a pause are acknowledged and kept, and start in their order afterwards.
// Requests that are under way go on.
class Throttle {
 public:
  enum class Reason : std::uint8_t {
    backing_behind = 1,  // it has a full window of writes to do
    memory_scarce = 2,   // the pools cannot grow
    draining = 4,        // for a restart
  };

  // About a tenth of a millisecond's worth. After this many, the core's other endpoints get a turn.
  static constexpr std::size_t kStepsPerTurn = 16384;

  void set(Reason reason, bool holds) {
    const auto bit = static_cast<unsigned>(reason);
    reasons_ = holds ? reasons_ | bit : reasons_ & ~bit;
    limit_ = reasons_ != 0 ? 0 : kStepsPerTurn;
  }
  [[nodiscard]] bool has(Reason reason) const { return (reasons_ & static_cast<unsigned>(reason)) != 0; }
  [[nodiscard]] bool out_of_steps() const { return steps >= kStepsPerTurn; }
  [[nodiscard]] bool paused() const { return steps >= limit_; }

  // Work whose cost depends on the length of a list adds to this, about one for each entry.
  std::size_t steps = 0;

 private:
  std::size_t limit_ = kStepsPerTurn;
  unsigned reasons_ = 0;
};

}  // namespace tagwire::ops
