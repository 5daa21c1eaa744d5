// Ranks this host's addresses by how likely it is that other hosts can reach them.
#pragma once

#include "pmd_glue/net/kernel_network.hpp"

namespace tagwire::pmd_glue {

struct OwnAddress {
  // From best to worst.
  enum class Reach : std::uint8_t {
    default_route,
    network,
    tunnel,
    containers,
    link_local,
    no_carrier,
    loopback
  };

  // Why an address with this reach is the best that there is, as the end of a sentence.
  [[nodiscard]] std::string reason() const;

  Ip ip;
  std::string interface;
  int index = 0;
  std::uint32_t mtu = 0;
  bool carrier = false;
  Reach reach = Reach::loopback;
  unsigned length = 0;  // of its network's prefix
};

// What follows the colon in `udp:IFACE` or `udp:PREFIX`. The default admits every address.
struct NetworkChoice {
  // Nothing if it is neither.
  static std::optional<NetworkChoice> parse(std::string_view text);
  [[nodiscard]] bool admits(const OwnAddress& own) const {
    return (interface.empty() || own.interface == interface) && (!prefix || prefix->contains(own.ip));
  }

  std::string interface{};
  std::optional<Prefix> prefix{};
};

// Best first. Among equals, IPv4 goes before IPv6, and then the kernel's order holds.
std::vector<OwnAddress> own_addresses(const KernelNetwork& kernel, const NetworkChoice& choice = {});
// The one of those that a `udp` link announces, or null. `bound` is none unless the link is bound to one.
const OwnAddress* announced_address(std::span<const OwnAddress> all, const NetworkChoice& choice,
                                    const Ip& bound);

}  // namespace tagwire::pmd_glue
