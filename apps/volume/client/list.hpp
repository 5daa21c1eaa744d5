// Asks a server for its volumes.
#pragma once

#include <vector>

#include "apps/volume/protocol.hpp"

namespace tagwire::volume {

// Those that this node may read, in the order of their names. Throws `Error`.
std::vector<Listing> list_volumes(Node& node, Address server);

}  // namespace tagwire::volume
