// A steady clock that counts CPU cycles, at a third of the cost of the real one.
#pragma once

#include <x86intrin.h>

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace tagwire::pmd_glue {

// It is for one thread at a time. It reads the real clock about every 100 microseconds, so a cycle counter
// that jumps or changes its rate puts it off by no more than that.
class FastClock {
 public:
  using Time = std::chrono::steady_clock::time_point;
  using Duration = std::chrono::nanoseconds;

  Time now() {
    const std::uint64_t cycles = __rdtsc();
    const std::uint64_t elapsed = cycles - base_cycles_;
    if (elapsed >= trusted_cycles_) return read(cycles);
    return last_ = std::max(last_, base_ + Duration((elapsed * scale_) >> kScaleBits));
  }

  // How far the time of day is ahead. It follows a step of that clock within about a second.
  [[nodiscard]] const Duration& wall_offset() const { return wall_offset_; }

 private:
  static constexpr std::uint64_t kTrustedCycles = 1 << 18;
  static constexpr unsigned kScaleBits = 20;

  Time read(std::uint64_t cycles) {
    const Time time = Time::clock::now();
    if (time >= wall_due_) {
      const Duration offset = std::chrono::system_clock::now().time_since_epoch() - time.time_since_epoch();
      // The thread may have been interrupted between the two readings.
      if (Time::clock::now() - time < std::chrono::microseconds(20)) {
        wall_offset_ = offset;
        wall_due_ = time + std::chrono::seconds(1);
      }
    }
    const std::uint64_t elapsed = cycles - base_cycles_;
    if (elapsed >= kTrustedCycles) {
      // A reading that was interrupted gives a rate that the next one doesn't confirm.
      const auto scale = static_cast<std::uint64_t>(
          std::min(16.0, static_cast<double>((time - base_).count()) / static_cast<double>(elapsed)) *
          (1 << kScaleBits));
      trusted_cycles_ = std::max(scale, scale_) - std::min(scale, scale_) < scale / 128 ? kTrustedCycles : 0;
      scale_ = scale;
      base_ = time;
      base_cycles_ = cycles;
    }
    return last_ = std::max(last_, time);
  }

  Time base_;
  Time last_;
  Time wall_due_;
  Duration wall_offset_{};
  std::uint64_t base_cycles_ = 0;
  std::uint64_t trusted_cycles_ = 0;
  std::uint64_t scale_ = 0;  // nanoseconds for a cycle, in fixed point
};

}  // namespace tagwire::pmd_glue
