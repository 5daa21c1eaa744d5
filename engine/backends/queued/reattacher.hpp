// Brings a node and its endpoints back when the daemon has restarted.
#pragma once

#include <set>

#include "engine/backends/queued/daemon_node.hpp"

namespace tagwire::backends {

// Its thread waits for the daemon's end, attaches to the next, and opens each endpoint's port again at once,
// so that peers find it. The program's endpoint changes over at a poll, after the last completion of the old
// one.
class Reattacher {
 public:
  // What the thread and one endpoint of the program share.
  struct Seat {
    EndpointOptions options;  // with the port
    runtime::Identity identity;
    pmd_glue::UniqueFd bell;  // readable while `fresh` is there
    // These need the reattacher's lock.
    std::shared_ptr<ControlClient> control{};  // through which its newest endpoint was opened
    std::unique_ptr<QueueEndpoint> fresh{};
  };

  // These two throw `Error`.
  explicit Reattacher(DaemonNode& node);
  std::unique_ptr<EndpointBackend> open_endpoint(const EndpointOptions& options,
                                                 const runtime::Identity& identity);
  Reattacher(const Reattacher&) = delete;
  Reattacher& operator=(const Reattacher&) = delete;
  ~Reattacher();

  void add(Seat& seat);
  void remove(Seat& seat);
  // The new endpoint, and the connection that it came through. Null if there is none yet. It never waits.
  std::unique_ptr<QueueEndpoint> take_fresh(Seat& seat, std::shared_ptr<ControlClient>& control);

 private:
  void run();
  bool restore();

  DaemonNode& node_;
  std::mutex mutex_;
  std::set<Seat*> seats_;
  pmd_glue::UniqueFd bell_;
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

}  // namespace tagwire::backends
