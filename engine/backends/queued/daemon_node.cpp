// Checks a program's options against the daemon's, and opens endpoints through control messages.
#include "engine/backends/queued/daemon_node.hpp"

#include <fmt/format.h>

#include "engine/backends/queued/reattacher.hpp"
#include "engine/base/address_table.hpp"
#include "engine/runtime/credentials.hpp"
#include "engine/runtime/key_file.hpp"
#include "engine/runtime/links.hpp"
#include "pmd_glue/os/barrier.hpp"

namespace tagwire::backends {
namespace {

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
  const auto given = ip.empty() ? Ip() : Ip::parse(ip);
  const Ip announced = base::ip_of(own.info.ip);
  require(given && (!*given || *given == announced), "address " + ip, announced.to_string());
  require(options.mtu == 0 || options.mtu == own.info.mtu, "the MTU", own.info.mtu);
  require(options.dscp == 0 || options.dscp == own.dscp, "the DSCP", own.dscp);
  require(options.vlan == 0 || options.vlan == own.vlan, "the VLAN", own.vlan);
  require(options.gateway.empty() || options.gateway == own.gateway, "the gateway",
          own.gateway.empty() ? "none" : own.gateway);
  require(options.cores.empty() && !options.spin, "the choice of cores", "its own");
  require(options.metrics.empty(), "the address for metrics", "its own");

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
}

}  // namespace

DaemonNode::DaemonNode(NodeOptions options, const std::shared_ptr<ControlClient>& control)
    : options_(std::move(options)), control_(control), areas_(control) {
  check_options(options_, *control);
  identity_.read(options_.node_key_file, options_.allow_list_file);
  // Its endpoints will ask for this, which takes milliseconds once the process has a second thread.
  pmd_glue::accept_barriers(pmd_glue::BarrierFrom::this_process);
  reattacher_ = std::make_unique<Reattacher>(*this, options_.reattach);
}

DaemonNode::~DaemonNode() = default;

std::shared_ptr<ControlClient> DaemonNode::control() const {
  const std::scoped_lock lock(control_mutex_);
  return control_;
}

bool DaemonNode::attach_again() try {
  const std::shared_ptr<ControlClient> old = control();
  const auto fresh = std::make_shared<ControlClient>(old->link, old->watch);
  check_options(options_, *fresh);
  // Work that names a refused area would reach the next one that gets its number.
  if (!areas_.offer_to(fresh)) holdings_.give_up(/*all=*/true);
  const std::scoped_lock lock(control_mutex_);
  control_ = fresh;
  return true;
} catch (const ControlClient::Absent&) {
  return false;
}

ipc::Reply DaemonNode::status() const {
  const std::shared_ptr<ControlClient> daemon = control();
  try {
    return daemon->call({.kind = Request::Kind::status});
  } catch (const Error&) {
    ipc::Reply last = daemon->attached;
    last.info.up = false;
    return last;
  }
}

NodeInfo DaemonNode::info() {
  NodeInfo info = status().info;
  info.daemon_link = std::exchange(info.link, control()->link);
  if (identity_.key) info.public_key = crypto::KeyPair::from(*identity_.key).public_key;
  return info;
}

std::string DaemonNode::command(const std::string& line) {
  return control()->call({.kind = Request::Kind::command, .text = line}).text;
}

std::uint64_t DaemonNode::ring_offset(ConstBytes buffer) {
  return AreaView(&areas_).find(base::segment_of(buffer.data(), buffer.size())).value_or(ipc::kLazy);
}

std::unique_ptr<QueueEndpoint> DaemonNode::open_through(const std::shared_ptr<ControlClient>& control,
                                                        const EndpointOptions& options,
                                                        const runtime::Identity& identity,
                                                        std::shared_ptr<Holdings::Holding>& holding) {
  return runtime::translating_errors([&] {
    auto [held, reply, descriptors] = holdings_.open(control, options, identity);
    if (descriptors.size() < 4)
      throw control->error("cannot take its descriptors; raise the limit on open files");
    auto endpoint = std::make_unique<QueueEndpoint>(
        *this, Lease{.handles = {.queues = ipc::QueueFile::map(descriptors[0]),
                                 .doorbell = std::move(descriptors[1]),
                                 .completions = std::move(descriptors[2]),
                                 .service = std::move(descriptors[3]),
                                 .address = reply.address,
                                 .max_operations = reply.max_operations},
                     .engine = held,
                     .areas = &areas_,
                     .watch = control->watch,
                     .closing = &held->closing});
    holding = held;
    return endpoint;
  });
}

std::unique_ptr<EndpointBackend> DaemonNode::open_endpoint(const EndpointOptions& options,
                                                           const runtime::Identity& identity) {
  return reattacher_->open_endpoint(options, identity);
}

std::unique_ptr<NodeBackend> attach(const NodeOptions& options) {
  return std::make_unique<DaemonNode>(options, ControlClient::await(options.link));
}

}  // namespace tagwire::backends
