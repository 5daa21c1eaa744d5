// The daemon's configuration file, which docs/daemon.md describes.
#pragma once

#include "engine/daemon/control_server.hpp"

namespace tagwire::tagwired {

struct Config {
  daemon::Settings host;
  std::chrono::seconds drain{5};
  std::string log_level = "info";
};

// Checks all that can be without opening the link, key files too. Throws `Error` with the file, the line and
// the key.
Config read_config(const std::string& path);

}  // namespace tagwire::tagwired
