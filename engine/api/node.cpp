// The public `Node`, which chooses a mode and passes each call on.
#include "engine/backends/inline/inline_node.hpp"
#include "engine/backends/queued/cores_node.hpp"
#include "engine/backends/queued/daemon_node.hpp"
#include "engine/runtime/credentials.hpp"
#include "rma/adopted_mapping.hpp"
#include "rma/file_mapping.hpp"

namespace tagwire {
namespace {

using backends::NodeBackend;

std::unique_ptr<NodeBackend> open_host(NodeOptions options) {
  if (options.link.empty()) options.link = runtime::from_environment("TAGWIRE_LINK");
  if (backends::names_daemon(options.link)) return backends::attach(options);
  if (options.link.empty()) {
    if (auto attached = options.cores.empty() ? backends::attach_if_there(options) : nullptr) return attached;
    options.link = "udp";
  }
  if (options.cores.empty()) return std::make_unique<backends::InlineNode>(options);
  return backends::start_cores(options);
}

NodeBackend& own(const std::shared_ptr<NodeBackend>& node) {
  if (!node->inherited()) return *node;
  throw Error(Error::Kind::system, "this node was opened before a fork; open another in the child");
}

// Runs `release` when the last copy goes, and keeps the node until then.
template <class Release>
std::shared_ptr<void> holding(const std::shared_ptr<NodeBackend>& node, const Release& release) {
  return {nullptr, [node, release](void*) {
            if (!node->inherited()) release(*node);
          }};
}

template <class Make>
std::pair<std::shared_ptr<void>, Bytes> add_mapping(const std::shared_ptr<NodeBackend>& node,
                                                    const std::string& what, Make make) {
  NodeBackend& owner = own(node);
  std::shared_ptr<rma::PersistentMapping> mapping;
  try {
    mapping = make();
  } catch (const std::runtime_error& error) {
    throw Error(Error::Kind::system, what + ": " + error.what());
  }
  owner.add_mapping(mapping);
  return {holding(node, [mapping](NodeBackend& each) { each.remove_mapping(*mapping); }), mapping->bytes()};
}

}  // namespace

Node Node::open(const NodeOptions& options) { return Node(os::uninherited(open_host(options))); }

Endpoint Node::endpoint(const EndpointOptions& options) {
  return Endpoint(os::uninherited(own(node_).open_endpoint(node_, options)));
}

SharedBuffer Node::allocate(std::size_t size) {
  if (size == 0) return {};
  std::byte* const start = own(node_).allocate(size);
  if (start == nullptr) {
    throw Error(Error::Kind::system,
                "cannot allocate " + std::to_string(size) +
                    " bytes; free other buffers, or raise the daemon's client_memory_mib if there is one");
  }
  const Bytes bytes(start, size);
  return {holding(node_, [bytes](NodeBackend& node) { node.free(bytes); }), bytes};
}

MappedFile Node::map_file(const std::string& path, std::uint64_t size) {
  const auto [mapping, bytes] = add_mapping(node_, "file " + path, [&] { return rma::map_file(path, size); });
  return {mapping, bytes};
}

MappedFile Node::adopt_mapping(std::span<std::byte> bytes) {
  return {add_mapping(node_, "mapping", [&] { return rma::adopt_mapping(bytes); }).first, bytes};
}

NodeInfo Node::info() const { return node_->inherited() ? NodeInfo{.up = false} : node_->info(); }
std::string Node::metrics() const { return node_->inherited() ? "" : node_->metrics(); }
Counters Node::counters() const { return node_->inherited() ? Counters() : node_->counters(); }

}  // namespace tagwire
