// A node that is attached to the daemon.
#pragma once

#include "engine/backends/queued/holdings.hpp"
#include "engine/backends/queued/queue_endpoint.hpp"

namespace tagwire::backends {

class Reattacher;

class DaemonNode final : public QueueNode {
 public:
  // Throws `Error` if an option conflicts with the daemon's.
  DaemonNode(NodeOptions options, const std::shared_ptr<ControlClient>& control);
  ~DaemonNode() override;

  std::unique_ptr<EndpointBackend> open_endpoint(const EndpointOptions& options,
                                                 const runtime::Identity& identity) override;
  [[nodiscard]] runtime::Identity identity() const override { return identity_; }
  NodeInfo info() override;
  Counters counters() override { return status().counters; }
  std::string metrics() override { return {}; }
  std::string command(const std::string& line) override;

  std::byte* allocate(std::size_t size) override { return areas_.allocate(size); }
  void free(Bytes memory) override { areas_.free(memory); }
  void share(Bytes memory, int file, std::uint64_t offset) override { areas_.lend(memory, file, offset); }
  void unshare(Bytes memory) override { areas_.free(memory); }
  std::uint64_t ring_offset(ConstBytes buffer) override;

  // The rest is for the reattacher. The last two throw `Error`.
  [[nodiscard]] Holdings& holdings() { return holdings_; }
  [[nodiscard]] std::shared_ptr<ControlClient> control() const;
  // False if no daemon is there.
  bool attach_again();
  std::unique_ptr<QueueEndpoint> open_through(const std::shared_ptr<ControlClient>& control,
                                              const EndpointOptions& options,
                                              const runtime::Identity& identity,
                                              std::shared_ptr<Holdings::Holding>& holding);

 private:
  ipc::Reply status() const;

  NodeOptions options_;
  runtime::Identity identity_;
  mutable std::mutex control_mutex_;
  std::shared_ptr<ControlClient> control_;
  SharedAreas areas_;
  Holdings holdings_;
  std::unique_ptr<Reattacher> reattacher_;
};

// Attaches to the daemon that `options.link` names. It waits for one that is restarting. Throws `Error`.
std::unique_ptr<NodeBackend> attach(const NodeOptions& options);

}  // namespace tagwire::backends
