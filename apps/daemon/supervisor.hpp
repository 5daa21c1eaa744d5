// Runs the daemon until a signal has drained it.
#pragma once

#include "apps/daemon/config.hpp"

namespace tagwire::tagwired {

// Throws `Error` if it cannot start.
void supervise(const Config& config);

}  // namespace tagwire::tagwired
