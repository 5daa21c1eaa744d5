// The kernel's network interfaces.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "pmd_glue/link.hpp"
#include "pmd_glue/net/routes.hpp"

namespace tagwire::pmd_glue {

struct InterfaceAddress {
  std::string interface;
  std::uint32_t ip = 0;
  bool external = false;  // on an interface that is up, and not a loopback
};

std::vector<InterfaceAddress> interface_addresses();
// Whether a socket can be bound to it.
bool is_local(std::uint32_t ip);

// The main table's routes through this interface.
std::vector<Route> interface_routes(const std::string& name);
// Empty if the main table has no route to it.
std::string interface_towards(std::uint32_t ip);
Neighbour kernel_neighbour(std::uint32_t ip);

// The IFF_ flags, or 0.
// It asks through any socket that it is given, and else needs a descriptor.
int interface_flags(const std::string& name, int through = -1);

// 0 if there is no such interface.
std::uint32_t interface_mtu(const std::string& name);

}  // namespace tagwire::pmd_glue
