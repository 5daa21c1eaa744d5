// What a server remembers apart from the disk that it serves.
#pragma once

#include <sys/types.h>

#include <filesystem>

#include "apps/service/protocol.hpp"

namespace tagwire::service {

// It is created if need be. A failure to do so shows when a file in it is opened.
std::filesystem::path state_folder();

// Replaces the file at once. A failure leaves its cause in `errno`.
[[nodiscard]] bool write_durably(const std::filesystem::path& path, std::string_view text);

// Of a file that starts with one in hex, or 0.
std::uint64_t read_identity(const std::filesystem::path& file);

// The identity of what was last served at a place, such as a path, or 0.
std::uint64_t expected_at(const std::string& place);
// A server that cannot record it still serves, after a warning.
void expect_at(const std::string& place, std::uint64_t identity, const Log& warn);

}  // namespace tagwire::service
