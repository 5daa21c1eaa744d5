#pragma once

#include <thread>

#include "engine/daemon/host.hpp"

namespace tagwire {

// The daemon's own host half, on a thread of the test's process, where the sanitizers see it.
class DaemonThread {
 public:
  explicit DaemonThread(const daemon::Settings& settings)
      : link("daemon:" + settings.socket),
        host_(settings, [](daemon::Host::Severity, const std::string&) {}) {}

  const std::string link;

 private:
  daemon::Host host_;
  std::jthread thread_{[this](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      host::idle_for(std::chrono::milliseconds(2), host_.descriptor());
      host_.serve();
    }
  }};
};

}  // namespace tagwire
