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

  // Runs `job` while the control thread does nothing.
  void pause(const std::function<void()>& job) {
    const std::scoped_lock lock(mutex_);
    job();
  }
  // As at SIGTERM, but it waits for the transfers under way without a limit.
  void stop() {
    const auto until = [this](bool (daemon::ControlServer::*done)()) {
      for (bool reached = false; !reached; std::this_thread::yield())
        pause([&] { reached = (server_.*done)(); });
    };
    pause([this] { server_.drain(); });
    until(&daemon::ControlServer::drained);
    pause([this] { server_.suspend(); });
    until(&daemon::ControlServer::suspended);
    pause([this] { server_.hand_over(); });
  }

  const std::string link;

 private:
  daemon::ControlServer server_;
  std::mutex mutex_;
  std::jthread thread_{[this](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      pmd_glue::idle_for(std::chrono::milliseconds(2), server_.descriptor());
      pause([this] { server_.serve(); });
    }
  }};
};

}  // namespace tagwire
