#pragma once

#include "engine/backends/backend.hpp"

namespace tagwire::backends {

// A node with polling cores of its own, behind the same queues as a daemon's. Throws `Error`.
std::unique_ptr<NodeBackend> start_cores(const NodeOptions& options);

}  // namespace tagwire::backends
