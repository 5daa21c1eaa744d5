// Opens a store's folder, and makes sure that it is the store that was served at that path before.
#pragma once

#include "apps/store/file.hpp"
#include "apps/store/protocol.hpp"

namespace tagwire::store {

// The identity is a random number in the store's own folder. The server also records it for the path, in its
// user's state folder. So it can tell a disk that did not mount from a store that is new.
struct Home {
  // Creates the folder if need be, and locks it. With `init`, whatever is at the path becomes the store that
  // is expected there. Throws `Error`.
  static Home open(const std::string& path, bool init, const service::Log& warn);

  std::string path;
  File root;
  File own;
  std::uint64_t identity = 0;
  bool read_only = false;  // its file system is
};

}  // namespace tagwire::store
