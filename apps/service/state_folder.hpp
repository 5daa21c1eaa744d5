// Where a server keeps what it must remember apart from the disk that it serves.
#pragma once

#include <cstdlib>
#include <filesystem>

namespace tagwire::service {

// It is created if need be. A failure to do so shows when a file in it is opened.
inline std::filesystem::path state_folder() {
  namespace fs = std::filesystem;
  const char* const state = std::getenv("XDG_STATE_HOME");
  const char* const home = std::getenv("HOME");
  const fs::path base = state != nullptr && *state != '\0' ? fs::path(state)
                        : home != nullptr                  ? fs::path(home) / ".local/state"
                                                           : "/var/lib";
  std::error_code ignored;
  fs::create_directories(base / "tagwire", ignored);
  return base / "tagwire";
}

}  // namespace tagwire::service
