// Attaches a program to the daemon, as a node whose engines run in `tagwired`.
#pragma once

#include "engine/backends/backend.hpp"
#include "engine/backends/queued/control_client.hpp"

namespace tagwire::backends {

// Throws `Error`, also for an option that conflicts with the daemon's.
std::unique_ptr<NodeBackend> attach(const NodeOptions& options);
// Attaches at the default socket. Null if no daemon there will have this user. Throws `Error`, also for an
// option that conflicts with the daemon's.
std::unique_ptr<NodeBackend> attach_if_there(const NodeOptions& options);

}  // namespace tagwire::backends
