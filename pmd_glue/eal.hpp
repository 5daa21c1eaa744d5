// DPDK's runtime, started the way a library must: quietly, once, and without pinning the caller.
#pragma once

#include <string>

namespace tagwire::pmd_glue::eal {

// Starts the runtime if this process has not. It needs no hugepages, files or privileges.
// Throws `LinkError` in the name of `link`.
void start(const std::string& link);

// Gives the calling thread a cache in the packet pools. It is cheap to repeat.
void register_thread();

// DPDK's log goes nowhere, unless TAGWIRE_DPDK_LOG is set. This takes the first error logged since the
// last call, to be put in a message.
std::string take_error();

}  // namespace tagwire::pmd_glue::eal
