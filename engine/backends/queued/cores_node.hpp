// Starts a node that has polling cores of its own.
#pragma once

#include "engine/backends/backend.hpp"

namespace tagwire::backends {

// The cores are behind the same queues as a daemon's. Throws `Error`.
std::unique_ptr<NodeBackend> start_cores(const NodeOptions& options);

}  // namespace tagwire::backends
