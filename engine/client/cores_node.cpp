#include "engine/client/cores_node.hpp"

#include "engine/client/queue_node.hpp"
#include "engine/cores/cores.hpp"
#include "engine/monitor/inspector.hpp"
#include "engine/monitor/monitor.hpp"

namespace tagwire::client {
namespace {

class CoresNode final : public QueueNode {
 public:
  explicit CoresNode(const NodeOptions& options) : cores_(options) { monitor_.serve(options.metrics); }

  NodeInfo info() override { return cores_.info(); }
  Counters counters() override { return cores_.counters(); }
  std::string metrics() override { return monitor_.text(); }
  std::string command(const std::string& line) override { return inspector_.run({.owner = true}, line); }

  void add_medium(std::shared_ptr<rma::Medium> medium) override {
    try {
      cores_.on_each([&](cores::PollingCore& core) { core.shard().add_medium(medium); });
    } catch (...) {
      remove_medium(*medium);
      throw;
    }
    QueueNode::add_medium(medium);
  }
  void remove_medium(const rma::Medium& medium) override {
    cores_.on_each([&](cores::PollingCore& core) { core.shard().remove_medium(medium); });
    QueueNode::remove_medium(medium);
  }

 private:
  Lease lease(const EndpointOptions& options, queues::Handles& handles) override {
    return cores_.admit(options, {}, handles);
  }

  cores::Cores cores_;
  monitor::Inspector inspector_{cores_};
  monitor::Monitor monitor_{cores_.info(), cores_.shards()};
};

}  // namespace

std::unique_ptr<host::NodeHost> start_cores(const NodeOptions& options) {
  return std::make_unique<CoresNode>(options);
}

}  // namespace tagwire::client
