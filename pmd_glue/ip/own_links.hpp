// What the protocol knows of its node's links, to choose the one that leads to an address.
#pragma once

#include "pmd_glue/ip/ip.hpp"

namespace tagwire::pmd_glue {

inline constexpr std::size_t kMaxLinks = 4;

struct OwnLink {
  // Its address in that peer's family, which may be none.
  [[nodiscard]] const Prefix& for_peer(const Ip& peer) const { return peer.is_v4() ? v4 : v6; }
  bool operator==(const OwnLink&) const = default;

  Prefix v4{};
  Prefix v6{};
  bool up = true;
};

// A node with one link leaves them as they are.
struct OwnLinks {
  // A bit for each link that is worth a try: those that are up and on the address's own network, or else all
  // that are up.
  [[nodiscard]] unsigned towards(const Ip& ip) const {
    unsigned near = 0;
    unsigned up = 0;
    for (std::size_t index = 0; index < count; ++index) {
      const Prefix& own = all[index].for_peer(ip);
      if (!all[index].up || (count > 1 && !own.ip())) continue;
      up |= 1U << index;
      near |= own.contains(ip) ? 1U << index : 0;
    }
    return near != 0 ? near : up;
  }
  // The link that has this address, if one announces it.
  [[nodiscard]] std::optional<std::uint8_t> owner_of(const Ip& own) const {
    for (std::uint8_t index = 0; index < count && own; ++index) {
      if (all[index].for_peer(own).ip() == own) return index;
    }
    return std::nullopt;
  }

  std::array<OwnLink, kMaxLinks> all{};
  std::size_t count = 1;
  std::uint32_t version = 0;  // it grows with each change
};

}  // namespace tagwire::pmd_glue
