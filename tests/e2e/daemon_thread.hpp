// Runs the daemon's control server on a thread of the test's process, where the sanitizers see it.
#pragma once

#include <thread>

#include "engine/daemon/control_server.hpp"

namespace tagwire {

class DaemonThread {
 public:
  explicit DaemonThread(const daemon::Settings& settings)
      : link("daemon:" + settings.socket),
        server_(settings, [](daemon::ControlServer::Severity, const std::string&) {}) {}

  const std::string link;

 private:
  daemon::ControlServer server_;
  std::jthread thread_{[this](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      os::idle_for(std::chrono::milliseconds(2), server_.descriptor());
      server_.serve();
    }
  }};
};

}  // namespace tagwire
