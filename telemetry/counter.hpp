// A counter that one thread writes and any thread may read.
#pragma once

#include <atomic>
#include <cstdint>

namespace tagwire::telemetry {

// Adding is a plain load and store: with a single writer it needs no atomic read-modify-write.
class Counter {
 public:
  Counter() = default;
  Counter(const Counter& other) : value_(other.value()) {}
  Counter& operator=(const Counter& other) {
    value_.store(other.value(), std::memory_order_relaxed);
    return *this;
  }

  void add(std::uint64_t amount = 1) { value_.store(value() + amount, std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_{0};
};

}  // namespace tagwire::telemetry
