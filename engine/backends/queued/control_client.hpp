// A client's connection to the daemon's control socket.
#pragma once

#include <mutex>

#include "engine/ipc/control_messages.hpp"
#include "engine/ipc/control_socket.hpp"
#include "engine/os/forks.hpp"

namespace tagwire::backends {

// `daemon` or `daemon:SOCKET`.
inline bool names_daemon(const std::string& link) { return link == "daemon" || link.starts_with("daemon:"); }

// Any thread may use it. Each call throws `Error` in the link's name.
class ControlClient {
 public:
  // Connects and attaches.
  explicit ControlClient(const std::string& link);

  // It waits for as long as the daemon lives.
  ipc::Reply call(const ipc::Request& request, std::vector<pmd_glue::UniqueFd>* descriptors = nullptr);

  [[nodiscard]] Error error(const std::string& problem, Error::Kind kind = Error::Kind::system) const {
    return {kind, link + ": " + problem};
  }

  const std::string link;  // with the socket's path
  ipc::Reply attached;
  pmd_glue::UniqueFd memory;

 private:
  os::PrivateSocket socket_;
  std::mutex mutex_;
};

}  // namespace tagwire::backends
