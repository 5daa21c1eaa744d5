// The link that a node gets when its program names none.
#pragma once

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <string>

namespace tagwire::pmd_glue {

// The folder of the daemon's usual socket. The daemon or its unit makes it, and it stays until the host
// restarts. Every user can see that it is there, even one who may not enter it.
inline constexpr const char* kDaemonFolder = "/run/tagwire";

// A host that has had a daemon never gets `udp` unasked. There a node would have another key than the one
// that its peers know, and no allow-list.
inline std::string default_link() {
  if (const char* const chosen = secure_getenv("TAGWIRE_LINK"); chosen != nullptr && *chosen != 0)
    return chosen;
  // A process keeps to the daemon even if somebody removes the folder.
  static std::atomic<bool> had_daemon{false};
  if (access(kDaemonFolder, F_OK) == 0 || errno != ENOENT) had_daemon = true;
  return had_daemon ? "daemon" : "udp";
}

}  // namespace tagwire::pmd_glue
