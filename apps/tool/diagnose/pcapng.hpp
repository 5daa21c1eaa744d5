// Builds the few pcapng blocks that a capture file needs.
#pragma once

#include <cstring>
#include <vector>

#include "engine/base/types.hpp"

namespace tagwire::tool::pcapng {

// DPDK's own writer takes packet buffers of a port, and a client has neither.
using Block = std::vector<std::byte>;

inline Block make_block(std::uint32_t type, std::initializer_list<std::uint32_t> fields, ConstBytes data,
                        std::initializer_list<std::uint32_t> options) {
  const std::size_t padded = (data.size() + 3) / 4;
  const auto size = static_cast<std::uint32_t>(4 * (3 + fields.size() + padded + options.size()));
  std::vector<std::uint32_t> words{type, size};
  words.insert(words.end(), fields);
  words.resize(words.size() + padded);
  std::ranges::copy(data, std::as_writable_bytes(std::span(words).last(padded)).begin());
  words.insert(words.end(), options);
  words.push_back(size);
  const auto bytes = std::as_bytes(std::span(words));
  return {bytes.begin(), bytes.end()};
}

constexpr std::uint32_t option(std::uint32_t code, std::uint32_t length) { return code | (length << 16); }

// Version 1.0, of unknown length.
inline Block section() { return make_block(0x0a0d0d0a, {0x1a2b3c4d, 1, ~0U, ~0U}, {}, {}); }

// Bare IP packets, timed in nanoseconds.
inline Block interface() { return make_block(1, {101, 0}, {}, {option(9, 1), 9, 0}); }

inline Block packet(std::uint64_t unix_ns, ConstBytes kept, std::size_t size, bool outgoing) {
  return make_block(6,
                    {0, static_cast<std::uint32_t>(unix_ns >> 32), static_cast<std::uint32_t>(unix_ns),
                     static_cast<std::uint32_t>(kept.size()), static_cast<std::uint32_t>(size)},
                    kept, {option(2, 4), outgoing ? 2U : 1U, 0});
}

}  // namespace tagwire::tool::pcapng
