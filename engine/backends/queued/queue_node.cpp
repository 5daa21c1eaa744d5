// Keeps a queued node's list of persistent mappings.
#include "engine/backends/queued/queue_node.hpp"

namespace tagwire::backends {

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
