#pragma once

#include "engine/client/control_client.hpp"
#include "engine/host/hosts.hpp"

namespace tagwire::client {

// A node whose engine is in `tagwired`. Both throw `Error`, also for an option that conflicts with the
// daemon's.
std::unique_ptr<host::NodeHost> attach(const NodeOptions& options);
// At the default socket. Null if no daemon there will have this user.
std::unique_ptr<host::NodeHost> attach_if_there(const NodeOptions& options);

}  // namespace tagwire::client
