// The sender and tag of a message, and the wildcard patterns that accept them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tagwire::matching {

// Who sent a message. The owner chooses the numbers, below 2^56. `any` is never a sender.
enum class Source : std::uint64_t { any = 0 };

// How many ignore masks a queue indexes at one time. It finds entries with further masks by walking.
inline constexpr std::size_t kMaxMasks = 16;

// One hash table holds the entries of several masks. A key's scope has the mask's number above the source.
constexpr std::uint64_t scope_of(std::size_t number, Source source) {
  return (std::uint64_t{number} << 56) | static_cast<std::uint64_t>(source);
}
constexpr std::size_t number_in(std::uint64_t scope) { return scope >> 56; }
constexpr Source source_in(std::uint64_t scope) { return Source{scope << 8 >> 8}; }

// What a message is matched by.
struct Envelope {
  std::uint64_t tag = 0;
  Source source{};

  bool operator==(const Envelope&) const = default;
};

// Which messages an entry accepts. Tag bits set in `ignore` are not compared.
struct Pattern {
  std::uint64_t tag = 0;
  std::uint64_t ignore = 0;
  Source source = Source::any;

  bool operator==(const Pattern&) const = default;
  [[nodiscard]] bool accepts(Envelope message) const {
    return ((tag ^ message.tag) & ~ignore) == 0 && (source == Source::any || source == message.source);
  }
};

}  // namespace tagwire::matching
