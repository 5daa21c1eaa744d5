// What a store's server counts, and its Prometheus metrics.
#pragma once

#include "apps/store/server/batch.hpp"

namespace tagwire::store {

class Statistics {
 public:
  void add(const Tally& tally);
  void count(Problem problem) { ++errors_[static_cast<std::size_t>(problem)]; }
  [[nodiscard]] std::string text(const Folder& folder, std::size_t batches) const;

 private:
  std::array<std::uint64_t, Tally::counts> counts_{};
  std::array<std::uint64_t, static_cast<std::size_t>(Problem::exists) + 1> errors_{};
};

}  // namespace tagwire::store
