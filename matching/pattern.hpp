// The sender and tag of a message, and the wildcard patterns that accept them.
#pragma once

#include <cstdint>

namespace tagwire::matching {

// Who sent a message. The owner chooses the numbers; `any` is never a sender.
enum class Source : std::uint64_t { any = 0 };

// What a message is matched by.
struct Envelope {
  std::uint64_t tag = 0;
  Source source{};
};

// Which messages an entry accepts. Tag bits set in `ignore` are not compared.
struct Pattern {
  std::uint64_t tag = 0;
  std::uint64_t ignore = 0;
  Source source = Source::any;

  [[nodiscard]] bool accepts(Envelope message) const {
    return ((tag ^ message.tag) & ~ignore) == 0 && (source == Source::any || source == message.source);
  }
};

}  // namespace tagwire::matching
