// Loads the keys with which a node authenticates itself and its peers.
#pragma once

#include <filesystem>

#include "engine/transport/config.hpp"

namespace tagwire::runtime {

// From the options, or else the environment, or else the user's own key, which is made on first use.
// Throws `Error`.
transport::Credentials load_credentials(const NodeOptions& options);

// What the options or the environment ask for, if anything.
std::optional<Security> chosen_security(const NodeOptions& options);
std::string chosen_key_file(const NodeOptions& options);
// Where the key is if nothing asks for another. Throws `Error`.
std::filesystem::path user_key_path();

// The absolute path of the file that `load_credentials` reads, or empty with no security. Throws `Error`.
std::string key_file_of(const NodeOptions& options);

// Lets a client see whether its key is the daemon's. It tells nothing of the key.
PublicKey fingerprint_of(const crypto::Secret& key);

// Empty if it is not set, or the program runs with more privileges than its user.
std::string from_environment(const char* name);

}  // namespace tagwire::runtime
