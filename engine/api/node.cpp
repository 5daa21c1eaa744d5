// The C API's calls on a node: choosing its mode, opening endpoints, and handing out special memory.
#include "engine/api/handles.hpp"
#include "engine/api/structs.hpp"
#include "engine/backends/inline/inline_node.hpp"
#include "engine/backends/queued/cores_node.hpp"
#include "engine/backends/queued/daemon_node.hpp"
#include "engine/runtime/credentials.hpp"
#include "rma/adopted_mapping.hpp"
#include "rma/file_mapping.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): the name is the C API's
struct tw_memory : tagwire::os::ForkGuard {
  explicit tw_memory(const tw_node& owner) : node(owner.backend) {}

  std::shared_ptr<tagwire::backends::NodeBackend> node;
  std::shared_ptr<tagwire::rma::PersistentMapping> mapping;  // null if the memory was allocated
  tagwire::Bytes bytes;
};

namespace tagwire::api {
namespace {

using backends::NodeBackend;

std::shared_ptr<NodeBackend> open_backend(NodeOptions options) {
  if (options.link.empty()) options.link = runtime::from_environment("TAGWIRE_LINK");
  if (backends::names_daemon(options.link)) return backends::attach(options);
  if (options.link.empty()) {
    if (auto attached = options.cores.empty() ? backends::attach_if_there(options) : nullptr) return attached;
    options.link = "udp";
  }
  if (options.cores.empty()) return std::make_shared<backends::InlineNode>(options);
  return backends::start_cores(options);
}

NodeOptions node_options_of(const tw_node_options& in) {
  const auto text = [](const char* value) { return value != nullptr ? value : ""; };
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
                  .metrics = text(in.metrics)};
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
  set_option(out.max_peers, in.max_peers);
  set_option(out.unexpected_bytes, in.unexpected_bytes);
  set_option(out.peer_timeout, in.peer_timeout_ns);
  set_option(out.idle_timeout, in.idle_timeout_ns);
  set_option(out.wait_timeout, in.wait_timeout_ns);
  set_option(out.linger, in.linger_ns);
  if (in.core != 0) set_option(out.core.emplace(), in.core);
  return out;
}

// Stores what `make` returns in `*result`, or null if it fails.
template <class Result, class Make>
tw_status produce(const tw_node* node, Result** result, Make make) {
  if (result != nullptr) *result = nullptr;
  if (node == nullptr || result == nullptr) return base::fail_on_null();
  return base::guarded([&] {
    *result = make();
    return TW_OK;
  });
}

NodeBackend& own_backend(const tw_node* node) {
  if (!node->inherited()) return *node->backend;
  throw Error(Error::Kind::system, "this node was opened before a fork; open another in the child");
}

template <class Map>
tw_memory* add_mapping(const tw_node* node, const std::string& what, Map map) {
  NodeBackend& backend = own_backend(node);
  auto memory = std::make_unique<tw_memory>(*node);
  try {
    memory->mapping = map();
  } catch (const std::runtime_error& error) {
    throw Error(Error::Kind::system, what + ": " + error.what());
  }
  backend.add_mapping(memory->mapping);
  memory->bytes = memory->mapping->bytes();
  return memory.release();
}

tw_node_info* pack_info(const NodeInfo& info) {
  std::size_t text = 0;
  for (const auto* each :
       {&info.link, &info.daemon_link, &info.cipher, &info.steering, &info.steering_reason})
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
                                                      .interrupts = info.interrupts};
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
  return base::guarded([&] {
    *node = new tw_node(open_backend(node_options_of(own)));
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
    return new tw_endpoint(own_backend(node).open_endpoint(node->backend, endpoint_options_of(own)),
                           crypto::system_entropy);
  });
}

tw_status tw_memory_allocate(tw_node* node, size_t length, tw_memory** memory) {
  return produce(node, memory, [&] {
    auto made = std::make_unique<tw_memory>(*node);
    if (length == 0) return made.release();
    std::byte* const start = own_backend(node).allocate(length);
    if (start == nullptr) {
      throw Error(Error::Kind::system,
                  "cannot allocate " + std::to_string(length) +
                      " bytes; free other buffers, or raise the daemon's client_memory_mib if there is one");
    }
    made->bytes = {start, length};
    return made.release();
  });
}

tw_status tw_memory_map_file(tw_node* node, const char* path, uint64_t length, tw_memory** memory) {
  return produce(path != nullptr ? node : nullptr, memory, [&] {
    return add_mapping(node, std::string("file ") + path, [&] { return rma::map_file(path, length); });
  });
}

tw_status tw_memory_adopt(tw_node* node, void* data, size_t length, tw_memory** memory) {
  const Bytes bytes(static_cast<std::byte*>(data), length);
  return produce(node, memory, [&] {
    tw_memory* made = add_mapping(node, "mapping", [&] { return rma::adopt_mapping(bytes); });
    made->bytes = bytes;
    return made;
  });
}

void* tw_memory_data(const tw_memory* memory) { return memory != nullptr ? memory->bytes.data() : nullptr; }
size_t tw_memory_length(const tw_memory* memory) { return memory != nullptr ? memory->bytes.size() : 0; }

void tw_memory_free(tw_memory* memory) {
  if (memory == nullptr || memory->inherited()) return;
  if (memory->mapping) {
    memory->node->remove_mapping(*memory->mapping);
  } else if (!memory->bytes.empty()) {
    memory->node->free(memory->bytes);
  }
  delete memory;
}
