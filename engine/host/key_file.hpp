// The cluster key on disk. docs/security.md has the format. Each function throws `Error`.
#pragma once

#include <filesystem>

#include "engine/crypto/secret.hpp"

namespace tagwire::host {

crypto::Secret read_key_file(const std::filesystem::path& path);

// Writes a new key with mode 0600. The file appears whole or not at all. False if one is there already.
bool create_key_file(const std::filesystem::path& path);

// The key in `path`, or else in $TAGWIRE_KEY_FILE, or else the user's own, which is made on first use.
crypto::Secret load_cluster_key(const std::string& path);

}  // namespace tagwire::host
