#pragma once

#include "apps/daemon/config.hpp"

namespace tagwire::tagwired {

// Runs the daemon until a signal has drained it: signals, systemd and the log. Throws `Error` if it cannot
// start.
void supervise(const Config& config);

}  // namespace tagwire::tagwired
