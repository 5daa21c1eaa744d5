// The daemon's control messages: one JSON object in each packet of a Unix socket, some with descriptors.
// docs/client-protocol.md describes them.
#pragma once

#include <sys/un.h>

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <tagwire/status.hpp>

#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::ipc {

// The library and the daemon must have the same one. Raise it when the messages or the shared memory change.
inline constexpr std::uint64_t kClientProtocol = 5;
inline constexpr std::string_view kDefaultSocket = "/run/tagwire/tagwired.sock";
// A daemon touches the file of this name beside its socket each second. A client that finds no daemon waits
// for one, until that file is `kRestartTime` old.
inline constexpr std::string_view kLockSuffix = ".lock";
inline constexpr std::chrono::seconds kRestartTime{10};
inline constexpr std::size_t kMaxRequest = 4096;
inline constexpr std::size_t kMaxReply = 192 << 10;

// Throws `Error` for a path that is too long.
sockaddr_un socket_address(const std::string& path);

// It never waits.
bool send_message(int socket, std::string_view text, std::span<const int> descriptors = {});
// Nothing if the other end has gone, nothing has come, or the text is longer than `most`.
std::optional<std::string> receive_message(int socket, std::size_t most,
                                           std::vector<pmd_glue::UniqueFd>& descriptors);
// The same for the daemon, which must never drop the last reference to a client's descriptor, since that can
// block. A message whose descriptors it cannot all take gives nothing, and stays in the socket.
std::optional<std::string> receive_request(int socket, std::vector<pmd_glue::UniqueFd>& descriptors);

}  // namespace tagwire::ipc
