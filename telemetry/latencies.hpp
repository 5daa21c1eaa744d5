// A coarse latency histogram for the metrics.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdint>

namespace tagwire::telemetry {

// Times in buckets that double, from 1.024 microseconds to 8.6 seconds. It is small enough to be copied at
// each scrape.
struct Latencies {
  static constexpr unsigned kLowestBit = 10;
  static constexpr std::size_t kBounds = 24;

  static constexpr std::uint64_t bound_ns(std::size_t bucket) {
    return std::uint64_t{1} << (kLowestBit + bucket);
  }

  void record(std::chrono::nanoseconds time, std::uint64_t count = 1) {
    const auto nanoseconds = static_cast<std::uint64_t>(time.count());
    buckets[std::min<std::size_t>(std::bit_width(nanoseconds | (bound_ns(0) - 1)) - kLowestBit, kBounds)] +=
        count;
    sum_ns += nanoseconds * count;
  }

  std::uint64_t sum_ns = 0;
  std::array<std::uint64_t, kBounds + 1> buckets{};  // the last has no bound
};

}  // namespace tagwire::telemetry
