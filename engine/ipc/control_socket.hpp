// The daemon's control messages: one JSON object in each packet of a Unix socket, some with descriptors.
// docs/client-protocol.md describes them.
#pragma once

#include <sys/un.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <tagwire/status.hpp>

#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::ipc {

inline constexpr std::uint64_t kClientProtocol = 1;
inline constexpr std::string_view kDefaultSocket = "/run/tagwire/tagwired.sock";
inline constexpr std::size_t kMaxRequest = 4096;
inline constexpr std::size_t kMaxReply = 192 << 10;

// Throws `Error` for a path that is too long.
sockaddr_un socket_address(const std::string& path);

// It never waits.
bool send_message(int socket, std::string_view text, std::span<const int> descriptors = {});
// Nothing if the other end has gone, nothing has come, or the text is longer than `most`. Without
// `descriptors`, any that come are dropped.
std::optional<std::string> receive_message(int socket, std::size_t most,
                                           std::vector<pmd_glue::UniqueFd>* descriptors = nullptr);

}  // namespace tagwire::ipc
