// A histogram of 64-bit values in fixed memory, with one writer.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "telemetry/counter.hpp"

namespace tagwire::telemetry {

// Each power of two is cut into 64 buckets, so a quantile is off by less than 1%.
class Histogram {
 public:
  void record(std::uint64_t value) {
    buckets_[bucket_of(value)].add();
    count_.add();
    sum_.add(value);
  }

  [[nodiscard]] std::uint64_t count() const { return count_.value(); }

  [[nodiscard]] double mean() const {
    return count() == 0 ? 0 : static_cast<double>(sum_.value()) / static_cast<double>(count());
  }

  // The value that `fraction` of the samples do not exceed; 0 when there are none.
  [[nodiscard]] double quantile(double fraction) const {
    const double rank = std::max(1.0, std::ceil(fraction * static_cast<double>(count())));
    std::uint64_t seen = 0;
    for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
      seen += buckets_[bucket].value();
      if (static_cast<double>(seen) >= rank) return middle_of(bucket);
    }
    return 0;
  }

 private:
  static constexpr unsigned kStepBits = 6;
  static constexpr std::size_t kSteps = std::size_t{1} << kStepBits;

  static std::size_t bucket_of(std::uint64_t value) {
    const std::size_t shift = std::bit_width(value >> (kStepBits + 1));
    return (shift * kSteps) + (value >> shift);
  }

  static double middle_of(std::size_t bucket) {
    const std::size_t shift = std::max<std::size_t>(bucket / kSteps, 1) - 1;
    const double width = std::ldexp(1, static_cast<int>(shift));
    return (static_cast<double>(bucket - (shift * kSteps)) * width) + ((width - 1) / 2);
  }

  std::array<Counter, (65 - kStepBits) * kSteps> buckets_;
  Counter count_;
  Counter sum_;
};

}  // namespace tagwire::telemetry
