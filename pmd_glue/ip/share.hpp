// How endpoints share a UDP port, and which of them a datagram is for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tagwire::pmd_glue {

// The first byte of a session id leads to the member that has chosen the id, and the second to the member at
// the other end. So no table is needed, and a session stays with its member whatever its addresses are.
struct Share {
  static constexpr std::size_t kMostMembers = 64;
  // A datagram starts with its type, its flags and a session id. These two types open a handshake, and have
  // the sender's own id. So has a `reject` with these two reasons.
  static constexpr std::uint8_t kInitiate = 1;
  static constexpr std::uint8_t kDetour = 6;
  static constexpr std::uint8_t kReject = 5;
  static constexpr std::size_t kSteeringBytes = 4;

  [[nodiscard]] bool shared() const { return members > 1; }
  [[nodiscard]] std::uint8_t member_for(std::span<const std::byte> datagram) const {
    if (datagram.size() < kSteeringBytes) return 0;
    const auto at = [&](std::size_t index) { return std::to_integer<std::uint8_t>(datagram[index]); };
    const std::uint8_t kind = at(0) == kReject ? at(1) : at(0);
    return at(kind == kInitiate || kind == kDetour ? 3 : 2) % members;
  }
  // The nearest number, up to `most`, that leads to this member.
  [[nodiscard]] std::uint64_t own(std::uint64_t number, std::uint64_t most) const {
    const std::uint64_t first = number - (number % members);
    return (most - first < member ? first - members : first) + member;
  }
  // A number for the endpoint, which orders those of one port together.
  [[nodiscard]] std::uint32_t key(std::uint16_t port) const { return (std::uint32_t{port} << 8) | member; }

  std::uint8_t member = 0;
  std::uint8_t members = 1;
};

}  // namespace tagwire::pmd_glue
