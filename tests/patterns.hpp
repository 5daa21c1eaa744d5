// Test data, and how test failures print.
#pragma once

#include <cstring>
#include <ostream>
#include <vector>

#include <tagwire/operation.hpp>

namespace tagwire {

using Data = std::vector<std::byte>;

// Bytes that differ for each seed and at each offset.
inline Data pattern(std::size_t size, std::uint64_t seed = 1) {
  Data data(size);
  std::uint64_t word = (seed + 1) * 0x9e3779b97f4a7c15;
  for (std::size_t at = 0; at < size; at += 8, word += 0xd6e8feb86659fd93) {
    std::memcpy(&data[at], &word, std::min<std::size_t>(8, size - at));
  }
  return data;
}

// Unlike `==` in an assertion, it is quick in a debug build and prints nothing of 10 MB.
inline bool same(const Data& a, const Data& b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

inline std::ostream& operator<<(std::ostream& out, Status status) { return out << name(status); }

}  // namespace tagwire
