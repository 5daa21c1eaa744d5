// A simulated persistent mapping, in which a power cut loses everything that was not flushed.
#pragma once

#include <algorithm>

#include "rma/persistent_mapping.hpp"
#include "tests/patterns.hpp"

namespace tagwire::sim {

class ForgetfulMapping final : public rma::PersistentMapping {
 public:
  explicit ForgetfulMapping(std::size_t size) : durable(size), memory_(size) {}

  [[nodiscard]] std::span<std::byte> bytes() const override { return bytes_; }
  void cut_power() { std::ranges::copy(durable, memory_.begin()); }

  Data durable;
  int flushes = 0;
  bool broken = false;

 private:
  bool make_durable(std::span<const rma::Range> ascending) override {
    ++flushes;
    if (broken) return false;
    for (const rma::Range range : ascending)
      std::ranges::copy(range, durable.begin() + (range.data() - memory_.data()));
    return true;
  }

  Data memory_;
  std::span<std::byte> bytes_{memory_};
};

}  // namespace tagwire::sim
