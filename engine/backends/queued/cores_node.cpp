// Connects queued endpoints to a pool of polling cores in the same process.
#include "engine/backends/queued/cores_node.hpp"

#include "engine/backends/queued/queue_endpoint.hpp"
#include "engine/monitor/inspector.hpp"
#include "engine/monitor/monitor.hpp"
#include "engine/pollers/poller_pool.hpp"
#include "engine/runtime/links.hpp"

namespace tagwire::backends {
namespace {

class CoresNode final : public QueueNode {
 public:
  explicit CoresNode(const NodeOptions& options) : cores_(options) { monitor_.serve(options.metrics); }

  std::unique_ptr<EndpointBackend> open_endpoint(const EndpointOptions& options,
                                                 const runtime::Identity& identity) override {
    return runtime::translating_errors([&] {
      Lease lease;
      lease.engine = cores_.admit(options, {}, lease.handles, identity);
      return std::make_unique<QueueEndpoint>(*this, std::move(lease));
    });
  }
  NodeInfo info() override { return cores_.info(); }
  Counters counters() override { return cores_.counters(); }
  std::string metrics() override { return monitor_.text(); }
  std::string command(const std::string& line) override { return inspector_.run({.owner = true}, line); }

  void add_mapping(std::shared_ptr<rma::PersistentMapping> mapping) override {
    try {
      cores_.on_each([&](pollers::PollingCore& core) { core.shard().add_mapping(mapping); });
    } catch (...) {
      remove_mapping(*mapping);
      throw;
    }
    QueueNode::add_mapping(mapping);
  }
  void remove_mapping(const rma::PersistentMapping& mapping) override {
    cores_.on_each([&](pollers::PollingCore& core) { core.shard().remove_mapping(mapping); });
    QueueNode::remove_mapping(mapping);
  }

 private:
  pollers::PollerPool cores_;
  monitor::Inspector inspector_{cores_};
  monitor::Monitor monitor_{cores_.info(), cores_.shards()};
};

}  // namespace

std::unique_ptr<NodeBackend> start_cores(const NodeOptions& options) {
  return std::make_unique<CoresNode>(options);
}

}  // namespace tagwire::backends
