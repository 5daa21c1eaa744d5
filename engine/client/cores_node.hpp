#pragma once

#include "engine/host/hosts.hpp"

namespace tagwire::client {

// A node with polling cores of its own, behind the same queues as a daemon's. Throws `Error`.
std::unique_ptr<host::NodeHost> start_cores(const NodeOptions& options);

}  // namespace tagwire::client
