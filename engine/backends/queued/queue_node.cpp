// Opens a queued node's endpoints, and keeps its list of persistent mappings.
#include "engine/backends/queued/queue_node.hpp"

#include "engine/backends/queued/queue_endpoint.hpp"
#include "engine/runtime/links.hpp"

namespace tagwire::backends {

std::unique_ptr<EndpointBackend> QueueNode::open_endpoint(std::shared_ptr<NodeBackend> self,
                                                          const EndpointOptions& options) {
  return runtime::translating_errors([&] {
    ipc::Handles handles;
    Lease held = lease(options, handles);
    return std::make_unique<QueueEndpoint>(std::static_pointer_cast<QueueNode>(self), std::move(held),
                                           std::move(handles));
  });
}

void QueueNode::add_mapping(std::shared_ptr<rma::PersistentMapping> mapping) {
  const std::scoped_lock lock(mappings_mutex_);
  mappings_.add(std::move(mapping));
  ++mappings_version_;
}

void QueueNode::remove_mapping(const rma::PersistentMapping& mapping) {
  const std::scoped_lock lock(mappings_mutex_);
  mappings_.remove(mapping);
  ++mappings_version_;
}

void QueueNode::MappingsView::refresh() {
  const std::scoped_lock lock(node_.mappings_mutex_);
  mappings_ = node_.mappings_;
  version_ = node_.mappings_version_;
}

}  // namespace tagwire::backends
