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
  // The two steps of a clean stop.
  void announce_stop() {
    pause([this] { server_.announce_stop(); });
  }
  void retire() {
    pause([this] { server_.retire(std::chrono::seconds(60)); });
    for (bool retired = false; !retired; std::this_thread::yield())
      pause([&] { retired = server_.retired(); });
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
