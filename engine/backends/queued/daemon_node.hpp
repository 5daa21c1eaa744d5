#pragma once

#include "engine/backends/backend.hpp"
#include "engine/backends/queued/control_client.hpp"

namespace tagwire::backends {

// A node whose engine is in `tagwired`. Both throw `Error`, also for an option that conflicts with the
// daemon's.
std::unique_ptr<NodeBackend> attach(const NodeOptions& options);
// At the default socket. Null if no daemon there will have this user.
std::unique_ptr<NodeBackend> attach_if_there(const NodeOptions& options);

}  // namespace tagwire::backends
