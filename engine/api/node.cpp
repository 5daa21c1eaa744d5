// The C API's calls on a node: choosing its mode, describing it, and opening endpoints.
#include "engine/api/handles.hpp"
#include "engine/api/structs.hpp"
#include "engine/backends/inline/inline_node.hpp"
#include "engine/backends/queued/cores_node.hpp"
#include "engine/backends/queued/daemon_node.hpp"
#include "pmd_glue/default_link.hpp"

namespace tagwire::api {
namespace {

using backends::NodeBackend;

std::shared_ptr<NodeBackend> open_backend(NodeOptions options) {
  if (options.link.empty()) options.link = pmd_glue::default_link();
  if (backends::names_daemon(options.link)) return backends::attach(options);
  if (options.cores.empty()) return std::make_shared<backends::InlineNode>(options);
  return backends::start_cores(options);
}

const char* text(const char* value) { return value != nullptr ? value : ""; }

NodeOptions node_options_of(const tw_node_options& in) {
  NodeOptions out{.link = text(in.link),
                  .address = text(in.address),
                  .key_file = text(in.key_file),
                  .mtu = in.mtu,
                  .node_key_file = text(in.node_key_file),
                  .allow_list_file = text(in.allow_list_file),
                  .dscp = in.dscp,
                  .gateway = text(in.gateway),
                  .vlan = in.vlan,
                  .cores = std::vector(in.cores, in.cores + in.core_count),
                  .spin = in.spin != 0,
                  .metrics = text(in.metrics),
                  .reattach = (in.flags & TW_NODE_REATTACH) != 0};
  if (in.security != TW_SECURITY_DEFAULT)
    out.security = in.security == TW_SECURITY_NONE ? Security::none : Security::gcm;
  return out;
}

// A number that does not fit its field becomes the field's largest, which is out of every range.
template <class Field>
void set_option(Field& field, std::int64_t given) {
  if (given == 0) return;
  const std::int64_t value = given == TW_ZERO ? 0 : given;
  if constexpr (std::is_integral_v<Field>) {
    field = std::in_range<Field>(value) ? static_cast<Field>(value) : std::numeric_limits<Field>::max();
  } else {
    field = Field(value);
  }
}

EndpointOptions endpoint_options_of(const tw_endpoint_options& in) {
  if (!std::in_range<std::uint16_t>(in.port))
    throw Error(Error::Kind::configuration, "endpoint: port is out of range; give 0 to 65535");
  EndpointOptions out{.port = static_cast<std::uint16_t>(in.port)};
  set_option(out.max_operations, in.max_operations);
  out.member = in.member;
  set_option(out.members, in.members);
  set_option(out.max_peers, in.max_peers);
  set_option(out.unexpected_bytes, in.unexpected_bytes);
  set_option(out.peer_timeout, in.peer_timeout_ns);
  set_option(out.idle_timeout, in.idle_timeout_ns);
  set_option(out.wait_timeout, in.wait_timeout_ns);
  set_option(out.linger, in.linger_ns);
  set_option(out.max_window, in.max_window);
  if (in.dead_timeout_ns != 0) set_option(out.dead_timeout.emplace(), in.dead_timeout_ns);
  if (in.core != 0) set_option(out.core.emplace(), in.core);
  return out;
}

tw_node_info* pack_info(const NodeInfo& info) {
  std::size_t text = 0;
  for (const auto* each :
       {&info.link, &info.daemon_link, &info.cipher, &info.steering, &info.steering_reason, &info.key_file})
    text += each->size() + 1;
  ResultBlock block(sizeof(tw_node_info), text);
  tw_node_info& out = *block.start<tw_node_info>() = {.size = sizeof out,
                                                      .mtu = info.mtu,
                                                      .address = TW_ADDRESS_IPV4(info.ip, 0),
                                                      .link = block.add(info.link),
                                                      .daemon_link = block.add(info.daemon_link),
                                                      .cipher = block.add(info.cipher),
                                                      .steering = block.add(info.steering),
                                                      .steering_reason = block.add(info.steering_reason),
                                                      .cores = info.cores,
                                                      .up = info.up,
                                                      .interrupts = info.interrupts,
                                                      .key_file = block.add(info.key_file)};
  std::ranges::copy(info.public_key, out.public_key);
  return &out;
}

}  // namespace
}  // namespace tagwire::api

using namespace tagwire;
using namespace tagwire::api;

const char* tw_version() { return TAGWIRE_VERSION; }

void tw_free(void* result) { std::free(result); }

tw_status tw_node_open(const tw_node_options* options, tw_node** node) {
  if (node == nullptr) return base::fail_on_null();
  *node = nullptr;
  tw_node_options own;
  if (const base::Refusal refusal = read_struct(options, own)) return base::fail(refusal);
  if (own.cores == nullptr && own.core_count > 0) return base::fail_on_null();
  if (own.security > TW_SECURITY_NONE)
    return base::fail(TW_INVALID_ARGUMENT, "the security is unknown; give one of enum tw_security");
  if ((own.flags & ~std::uint64_t{TW_NODE_REATTACH | TW_NODE_THREAD_SAFE | TW_NODE_INTERRUPTIBLE}) != 0)
    return base::fail(TW_INVALID_ARGUMENT, "a flag is unknown; combine values of enum tw_node_flag");
  return base::guarded([&] {
    auto made = std::make_unique<tw_node>(open_backend(node_options_of(own)));
    made->interruptible = (own.flags & TW_NODE_INTERRUPTIBLE) != 0;
    if (made->interruptible || (own.flags & TW_NODE_THREAD_SAFE) != 0)
      made->lock = std::make_shared<CallLock>();
    *node = made.release();
    return TW_OK;
  });
}

void tw_node_free(tw_node* node) {
  if (node != nullptr && !node->inherited()) delete node;
}

tw_status tw_node_get_info(tw_node* node, tw_node_info** info) {
  return produce(node, info, [&] {
    return pack_info(node->inherited() ? NodeInfo{.up = false} : node->backend->info());
  });
}

tw_status tw_node_get_counters(tw_node* node, tw_counter** counters) {
  return produce(node, counters,
                 [&] { return pack_counters(node->inherited() ? Counters() : node->backend->counters()); });
}

tw_status tw_node_get_metrics(tw_node* node, char** text) {
  return produce(node, text, [&] {
    const std::string metrics = node->inherited() ? "" : node->backend->metrics();
    return ResultBlock(0, metrics.size() + 1).add(metrics);
  });
}

tw_status tw_endpoint_open(tw_node* node, const tw_endpoint_options* options, tw_endpoint** endpoint) {
  if (endpoint != nullptr) *endpoint = nullptr;
  tw_endpoint_options own;
  if (const base::Refusal refusal = read_struct(options, own)) return base::fail(refusal);
  return produce(node, endpoint, [&] {
    NodeBackend& backend = own_backend(node);
    runtime::Identity identity = backend.identity();
    identity.read(text(own.node_key_file), text(own.allow_list_file));
    auto made = std::make_unique<tw_endpoint>(backend.open_endpoint(endpoint_options_of(own), identity),
                                              crypto::system_entropy, node->backend);
    made->node_lock = node->lock;
    if (node->lock)
      made->waiter.emplace(*made->backend,
                           backend.runs_in_calls() ? node->lock : std::make_shared<CallLock>(),
                           node->interruptible);
    return made.release();
  });
}
