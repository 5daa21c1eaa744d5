// The IPv4 routing table, which finds the next hop for an address.
#pragma once

#include <cstdint>
#include <vector>

namespace tagwire::pmd_glue {

// In host byte order.
struct Route {
  std::uint32_t network = 0;
  std::uint32_t mask = 0;
  std::uint32_t gateway = 0;  // 0 for a network on the link
};

constexpr std::uint32_t mask_of(unsigned prefix) {
  return prefix == 0 ? 0 : ~std::uint32_t{0} << (32 - prefix);
}

// The longest prefix wins, and an address with no route is taken to be on the link.
class Routes {
 public:
  Routes() = default;
  explicit Routes(std::vector<Route> routes) : routes_(std::move(routes)) {}

  [[nodiscard]] std::uint32_t next_hop(std::uint32_t ip) const {
    const Route* best = nullptr;
    for (const Route& route : routes_) {
      if ((ip & route.mask) == route.network && (best == nullptr || route.mask > best->mask)) best = &route;
    }
    return best != nullptr && best->gateway != 0 ? best->gateway : ip;
  }

 private:
  std::vector<Route> routes_;
};

}  // namespace tagwire::pmd_glue
