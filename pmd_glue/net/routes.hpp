// The routing table of a DPDK link that was given a gateway, which finds the next hop for an address.
#pragma once

#include <vector>

#include "pmd_glue/ip/ip.hpp"

namespace tagwire::pmd_glue {

struct Route {
  Prefix network;
  Ip gateway{};  // none for a network on the link
};

// The longest prefix wins, and an address with no route is taken to be on the link.
class Routes {
 public:
  Routes() = default;
  explicit Routes(std::vector<Route> routes) : routes_(std::move(routes)) {}

  [[nodiscard]] Ip next_hop(const Ip& ip) const {
    const Route* best = nullptr;
    for (const Route& route : routes_) {
      if (route.network.contains(ip) && (best == nullptr || route.network.length() > best->network.length()))
        best = &route;
    }
    return (best != nullptr && best->gateway ? best->gateway : ip).with_scope(0);
  }

 private:
  std::vector<Route> routes_;
};

}  // namespace tagwire::pmd_glue
