// What the fuzz targets share: a reader for the fuzzer's bytes, and an assertion.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "engine/base/types.hpp"
#include "tests/patterns.hpp"

namespace tagwire::fuzz {

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "does not hold: %s\n", what);
  std::abort();
}

// The fuzzer's bytes as a series of choices. Past its end they are all 0.
class Input {
 public:
  explicit Input(ConstBytes bytes) : rest_(bytes) {}

  [[nodiscard]] bool empty() const { return rest_.empty(); }

  // A copy, so that a sanitizer sees a read past its end.
  Data bytes(std::size_t most = ~std::size_t{0}) {
    const ConstBytes taken = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return {taken.begin(), taken.end()};
  }

  std::uint8_t byte() { return empty() ? 0 : static_cast<std::uint8_t>(bytes(1)[0]); }

  // Mostly small, and now and then at an edge.
  std::uint64_t number() {
    const std::uint64_t choice = byte();
    if (choice < 192) return choice % 8;
    return choice < 240 ? (choice - 191) * 100 : ~std::uint64_t{0} >> (4 * (choice - 240));
  }

 private:
  ConstBytes rest_;
};

// Each target defines this.
void run(Input& input);

}  // namespace tagwire::fuzz
