// What the parts of one client tell each other about a daemon that has stopped answering.
#pragma once

#include <atomic>

#include "engine/base/types.hpp"

namespace tagwire::backends {

// Any thread may use it.
class DaemonWatch {
 public:
  // How long a call may wait for a daemon that shows no sign of life. Once one call has waited in vain, the
  // others give up sooner.
  [[nodiscard]] Duration patience() const {
    return silent_ ? Duration(std::chrono::milliseconds(200)) : std::chrono::seconds(10);
  }
  [[nodiscard]] bool silent() const { return silent_; }
  void set_silent(bool silent) { silent_ = silent; }

  // How many endpoints have been given up while the daemon could still use their shared buffers.
  std::atomic<unsigned> given_up{0};

 private:
  std::atomic<bool> silent_{false};
};

}  // namespace tagwire::backends
