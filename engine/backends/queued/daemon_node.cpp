// Checks a program's options against the daemon's, and opens endpoints through control messages.
#include "engine/backends/queued/daemon_node.hpp"

#include <fmt/format.h>

#include "engine/backends/queued/queue_node.hpp"
#include "engine/base/text.hpp"
#include "engine/runtime/credentials.hpp"
#include "engine/runtime/key_file.hpp"

namespace tagwire::backends {
namespace {

using base::dotted;
using ipc::Request;

// An option that is given must be what the daemon has.
void check_options(const NodeOptions& options, const ControlClient& control) {
  const ipc::Reply& own = control.attached;
  const auto require = [&](bool agrees, std::string_view option, const auto& daemons) {
    if (agrees) return;
    throw control.error(
        fmt::format("{} conflicts with the daemon, which has {}; leave it out, or choose another link",
                    option, daemons),
        Error::Kind::configuration);
  };
  const std::string ip = options.address.substr(0, options.address.find('/'));
  require(ip.empty() || ip == "0.0.0.0" || ip == dotted(own.info.ip), "address " + ip, dotted(own.info.ip));
  require(options.mtu == 0 || options.mtu == own.info.mtu, "the MTU", own.info.mtu);
  require(options.dscp == 0 || options.dscp == own.dscp, "the DSCP", own.dscp);
  require(options.vlan == 0 || options.vlan == own.vlan, "the VLAN", own.vlan);
  require(options.gateway.empty() || options.gateway == own.gateway, "the gateway",
          own.gateway.empty() ? "none" : own.gateway);
  require(options.cores.empty() && !options.spin, "the choice of cores", "its own");
  require(options.metrics.empty(), "the address for metrics", "its own");
  require(options.allow_list_file.empty(), "the allow-list", "its own");

  const Security security = own.key_fingerprints.empty() ? Security::none : Security::gcm;
  require(runtime::chosen_security(options).value_or(security) == security, "the security",
          security == Security::gcm ? "gcm" : "none");
  if (const std::string file = runtime::chosen_key_file(options);
      !file.empty() && security == Security::gcm) {
    const auto known = [&](const crypto::Secret& key) {
      return std::ranges::count(own.key_fingerprints, runtime::fingerprint_of(key)) > 0;
    };
    require(std::ranges::any_of(runtime::read_key_file(file, runtime::kClusterKey), known),
            "the key in " + file, "another key");
  }
  if (!options.node_key_file.empty()) {
    const auto pair =
        crypto::KeyPair::from(runtime::read_key_file(options.node_key_file, runtime::kNodeKey).front());
    require(pair.public_key == own.info.public_key, "the node key", "another key");
  }
}

class DaemonNode final : public QueueNode {
 public:
  DaemonNode(const NodeOptions& options, std::unique_ptr<ControlClient> control)
      : control_(std::move(control)), heap_(control_->memory, control_->attached.memory) {
    control_->memory.reset();
    check_options(options, *control_);
  }

  NodeInfo info() override {
    NodeInfo info = status().info;
    info.daemon_link = std::exchange(info.link, control_->link);
    return info;
  }
  Counters counters() override { return status().counters; }
  std::string metrics() override { return {}; }
  std::string command(const std::string& line) override {
    return control_->call({.kind = Request::Kind::command, .text = line}).text;
  }

  SharedHeap* heap() override { return &heap_; }
  std::byte* allocate(std::size_t size) override { return heap_.take(size); }
  void free(Bytes memory) override { heap_.give_back(memory); }

 private:
  ipc::Reply status() {
    try {
      return control_->call({.kind = Request::Kind::status});
    } catch (const Error&) {
      ipc::Reply last = control_->attached;
      last.info.up = false;
      return last;
    }
  }

  Lease lease(const EndpointOptions& options, ipc::Handles& handles) override {
    std::vector<pmd_glue::UniqueFd> descriptors;
    const ipc::Reply reply = control_->call({.kind = Request::Kind::open, .endpoint = options}, &descriptors);
    Lease held(nullptr, [this, port = reply.address.port](void*) {
      try {
        control_->call({.kind = Request::Kind::release, .endpoint = {.port = port}});
      } catch (const Error&) {
        // A daemon that has gone holds nothing.
        return;
      }
    });
    if (descriptors.size() < 4)
      throw control_->error("cannot take its descriptors; raise the limit on open files");
    handles = {.layout = ipc::map_layout(descriptors[0]),
               .doorbell = std::move(descriptors[1]),
               .completions = std::move(descriptors[2]),
               .service = std::move(descriptors[3]),
               .address = reply.address,
               .max_operations = reply.max_operations};
    return held;
  }

  std::unique_ptr<ControlClient> control_;
  SharedHeap heap_;
};

}  // namespace

std::unique_ptr<NodeBackend> attach(const NodeOptions& options) {
  return std::make_unique<DaemonNode>(options, std::make_unique<ControlClient>(options.link));
}

std::unique_ptr<NodeBackend> attach_if_there(const NodeOptions& options) {
  std::unique_ptr<ControlClient> control;
  try {
    control = std::make_unique<ControlClient>("daemon");
  } catch (const Error&) {
    return nullptr;
  }
  return std::make_unique<DaemonNode>(options, std::move(control));
}

}  // namespace tagwire::backends
