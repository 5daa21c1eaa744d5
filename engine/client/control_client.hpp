#pragma once

#include <mutex>

#include "engine/daemon/control.hpp"
#include "engine/daemon/messages.hpp"
#include "engine/host/forks.hpp"

namespace tagwire::client {

// `daemon` or `daemon:SOCKET`.
inline bool names_daemon(const std::string& link) { return link == "daemon" || link.starts_with("daemon:"); }

// A connection to the daemon's socket, for any thread. Each call throws `Error` in the link's name.
class ControlClient {
 public:
  // Connects and attaches.
  explicit ControlClient(const std::string& link);

  // It waits for as long as the daemon lives.
  daemon::Reply call(const daemon::Request& request, std::vector<pmd_glue::UniqueFd>* descriptors = nullptr);

  [[nodiscard]] Error error(const std::string& problem, Error::Kind kind = Error::Kind::system) const {
    return {kind, link + ": " + problem};
  }

  const std::string link;  // with the socket's path
  daemon::Reply attached;
  pmd_glue::UniqueFd memory;

 private:
  host::PrivateSocket socket_;
  std::mutex mutex_;
};

}  // namespace tagwire::client
