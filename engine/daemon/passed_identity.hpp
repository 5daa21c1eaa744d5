// How a client passes an endpoint's identity to the daemon: in a memfd that has the key and then each list.
#pragma once

#include "engine/ipc/control_messages.hpp"
#include "engine/runtime/identity.hpp"
#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::daemon {

// Both throw `Error`. The first notes the lengths in the request, and gives no file if there is nothing to
// pass.
pmd_glue::UniqueFd pass_identity(const runtime::Identity& identity, ipc::Request& request);
runtime::Identity take_identity(int file, const ipc::Request& request);

}  // namespace tagwire::daemon
