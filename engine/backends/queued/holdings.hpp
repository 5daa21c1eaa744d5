// A node's endpoints in the daemon, and their passage to the next daemon.
#pragma once

#include <set>

#include "engine/backends/queued/control_client.hpp"
#include "engine/runtime/identity.hpp"

namespace tagwire::backends {

// A daemon that stops cleanly leaves each endpoint's records with the client, and its own ends of the
// endpoint's descriptors. The next daemon gets them all back, and goes on with the same rings. So the
// endpoint itself sees only a daemon that is slow, unless this object gives it up.
//
// Any thread may call it.
class Holdings {
 public:
  struct Holding {
    EndpointOptions options;  // with the port
    runtime::Identity identity;
    std::atomic<bool> closing{false};  // it then waits for a daemon no longer than its `linger`
    // These need the lock.
    std::shared_ptr<ControlClient> control;
    std::vector<pmd_glue::UniqueFd> handover{};
    Time handed_over_at{};
  };
  struct Opened {
    std::shared_ptr<Holding> holding;  // the daemon's endpoint ends with it
    ipc::Reply reply;
    std::vector<pmd_glue::UniqueFd> descriptors;
  };

  // Throws `Error`.
  Opened open(const std::shared_ptr<ControlClient>& control, const EndpointOptions& options,
              const runtime::Identity& identity);

  // Takes what a daemon that has gone has left. False if it did not stop cleanly.
  bool collect(ControlClient& gone);
  void pass_to(const std::shared_ptr<ControlClient>& control);
  // Those that have waited for `kRestartTime`, or all, are lost as if their daemon had died. False if none is
  // left waiting.
  bool give_up(bool all);

  // Whether neither that daemon has it, nor can it come there.
  bool is_lost(const Holding& holding, const ControlClient& control);
  void hang_up(const Holding& holding);

 private:
  void release(Holding* holding);

  std::mutex mutex_;
  std::set<Holding*> all_;
};

}  // namespace tagwire::backends
