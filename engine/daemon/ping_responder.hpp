// The daemon's own endpoint, which answers pings while no program is there to.
#pragma once

#include "engine/pollers/poller_pool.hpp"

namespace tagwire::daemon {

// It is next to the default port and not on it, where it would accept messages that are meant for a program.
inline constexpr std::uint16_t kPingPort = kDefaultPort - 1;

// A ping is a write that any endpoint refuses, so this is an endpoint on which nobody posts anything.
class PingResponder {
 public:
  explicit PingResponder(pollers::PollerPool& cores) : cores_(cores) {}

  // Takes the port unless it has it. Throws `Error`.
  void open() {
    ipc::Handles unused;
    if (lease_) return;
    lease_ = cores_.admit({.port = kPingPort,
                           .max_operations = 1,
                           .max_peers = 256,
                           .unexpected_bytes = 0,
                           .idle_timeout = std::chrono::seconds(30),
                           .wait_timeout = {},
                           .linger = {}},
                          {.internal = true}, unused);
  }
  // For a client that wants the port.
  void close() { lease_.reset(); }

 private:
  pollers::PollerPool& cores_;
  pollers::PollerPool::Lease lease_;
};

}  // namespace tagwire::daemon
