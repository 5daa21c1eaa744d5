// Keys on disk, one to a line. docs/security.md has the format. Each function throws `Error`.
#pragma once

#include <filesystem>
#include <vector>

#include "engine/crypto/secret.hpp"
#include "engine/transport/allow_list.hpp"

namespace tagwire::runtime {

struct KeyKind {
  std::string_view file;    // what messages call the file
  std::string_view prefix;  // of each line
  std::string_view source;  // the command that makes a line
  std::size_t most;
};

inline constexpr KeyKind kClusterKey{"key file", "tagwire-cluster-key-1:", "tagwire keygen", 2};
inline constexpr KeyKind kNodeKey{"node key file", "tagwire-node-key-1:", "tagwire keygen --node", 1};
inline constexpr KeyKind kPublicKey{"allow-list", "tagwire-public-key-1:", "tagwire keygen --node", 100000};

// At least one key.
std::vector<crypto::Secret> read_key_file(const std::filesystem::path& path, const KeyKind& kind);

transport::AllowList read_allow_list(const std::filesystem::path& path);
// Its text, once that has been found to be an allow-list.
std::string read_allow_list_text(const std::filesystem::path& path);

// In these two, `path` is for messages.
transport::AllowList parse_allow_list(std::string_view text, const std::filesystem::path& path);
std::vector<crypto::Secret> parse_keys(std::string_view text, const std::filesystem::path& path,
                                       const KeyKind& kind);

// Writes a new key with mode 0600. The file appears whole or not at all. False if one is there already.
bool create_key_file(const std::filesystem::path& path, const KeyKind& kind = kClusterKey);

}  // namespace tagwire::runtime
