// Brings a node and its endpoints back when the daemon has restarted.
#pragma once

#include "engine/backends/queued/daemon_node.hpp"

namespace tagwire::backends {

// Its thread waits for the daemon's end, attaches to the next, and passes on the endpoints that were handed
// over. If the program has asked for it, the thread also opens the ports of those that were lost. The
// program's endpoint then changes over at a poll, after the last completion of the old one.
class Reattacher {
 public:
  // What the thread shares with one endpoint that is to be opened again.
  struct Seat {
    pmd_glue::UniqueFd bell;  // readable while `fresh` is there
    // These need the reattacher's lock.
    std::shared_ptr<Holdings::Holding> newest;
    std::unique_ptr<QueueEndpoint> fresh{};
  };

  // These two throw `Error`.
  Reattacher(DaemonNode& node, bool reopens);
  std::unique_ptr<EndpointBackend> open_endpoint(const EndpointOptions& options,
                                                 const runtime::Identity& identity);
  Reattacher(const Reattacher&) = delete;
  Reattacher& operator=(const Reattacher&) = delete;
  ~Reattacher();

  void add(Seat& seat);
  void remove(Seat& seat);
  // The new endpoint and its holding. Null if there is none yet. It never waits.
  std::unique_ptr<QueueEndpoint> take_fresh(Seat& seat, std::shared_ptr<Holdings::Holding>& holding);
  [[nodiscard]] Holdings& holdings() const { return node_.holdings(); }

 private:
  void run();
  bool attach();
  bool restore();

  DaemonNode& node_;
  const bool reopens_;
  std::mutex mutex_;
  std::set<Seat*> seats_;
  pmd_glue::UniqueFd bell_;
  std::atomic<bool> stopping_{false};
  std::shared_ptr<ControlClient> gone_;  // the last daemon that has
  Time expected_by_;                     // the successor of one that has stopped cleanly
  std::thread thread_;
};

}  // namespace tagwire::backends
