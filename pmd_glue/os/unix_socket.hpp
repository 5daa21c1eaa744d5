// Non-blocking SOCK_SEQPACKET Unix sockets. On failure each returns nothing and leaves errno set.
#pragma once

#include <cstdint>
#include <string>

#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::pmd_glue {

UniqueFd connect_unix(const std::string& path);
UniqueFd listen_unix(const std::string& path);
UniqueFd accept_unix(const UniqueFd& listener);

// Removes `path` only if it is a socket.
void remove_socket(const std::string& path);
// Only if nobody listens there. A listener for streams sees no connection from this.
void remove_dead_socket(const std::string& path);

enum class Relayed : std::uint8_t { nothing, message, hang_up };

// Passes one message on, with the descriptor that it may carry, and gives its first two bytes.
// With no socket to pass it to, it is dropped.
Relayed relay(const UniqueFd& from, const UniqueFd& to, std::uint16_t& type);

}  // namespace tagwire::pmd_glue
