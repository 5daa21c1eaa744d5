// A client's connection to the daemon's control socket.
#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "engine/backends/queued/daemon_watch.hpp"
#include "engine/ipc/control_messages.hpp"
#include "engine/ipc/control_socket.hpp"
#include "pmd_glue/os/forks.hpp"

namespace tagwire::backends {

// `daemon` or `daemon:SOCKET`.
inline bool names_daemon(const std::string& link) { return link == "daemon" || link.starts_with("daemon:"); }

// Any thread may use it. Its errors are in the link's name.
class ControlClient {
 public:
  // Nothing listens on the socket, or the daemon has gone away during the call.
  struct Absent : Error {
    explicit Absent(const Error& error) : Error(error) {}
  };
  // What a daemon has handed over as it stopped, by `ipc::number_of`.
  using Farewells = std::map<std::uint32_t, std::vector<pmd_glue::UniqueFd>>;

  // Connects and attaches, with one attempt. Throws `Error`.
  explicit ControlClient(const std::string& link,
                         std::shared_ptr<DaemonWatch> shared = std::make_shared<DaemonWatch>());
  // The same, but it keeps trying while a daemon is restarting.
  static std::shared_ptr<ControlClient> await(const std::string& link);

  // Sends `files` with the request. Throws `Error` for a refusal, or if the reply does not
  // come within the watch's patience. What a late reply grants is given back.
  ipc::Reply call(const ipc::Request& request, std::vector<pmd_glue::UniqueFd>* descriptors = nullptr,
                  std::span<const int> files = {});
  // For a request that gives something back. If the daemon is stopped, it is sent before the next call.
  void tell(const ipc::Request& request);

  // It hangs up when the daemon has gone.
  [[nodiscard]] int descriptor() const { return socket_.get(); }
  [[nodiscard]] bool hung_up() const;
  void hang_up() const;
  // Whether the daemon has gone, or has begun to stop.
  [[nodiscard]] bool going() const;
  [[nodiscard]] bool owes_reply();
  // Once it has gone. It is empty unless the daemon has stopped cleanly.
  Farewells take_farewells();

  [[nodiscard]] Error error(const std::string& problem, Error::Kind kind = Error::Kind::system,
                            int number = 0) const {
    return {kind, link + ": " + problem, number};
  }

  const std::string link;  // with the socket's path
  const std::shared_ptr<DaemonWatch> watch;
  ipc::Reply attached;

 private:
  void send(const ipc::Request& request, std::span<const int> files = {});
  bool keep_farewell(std::string_view text, std::vector<pmd_glue::UniqueFd>& descriptors);
  std::string receive(std::vector<pmd_glue::UniqueFd>& descriptors);
  void catch_up();

  pmd_glue::PrivateSocket socket_;
  std::mutex mutex_;
  std::optional<ipc::Request> unanswered_;
  std::deque<ipc::Request> untold_;
  Farewells farewells_;
};

}  // namespace tagwire::backends
