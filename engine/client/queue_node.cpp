#include "engine/client/queue_node.hpp"

#include "engine/client/queue_endpoint.hpp"
#include "engine/host/links.hpp"

namespace tagwire::client {

std::unique_ptr<host::EndpointHost> QueueNode::open_endpoint(std::shared_ptr<NodeHost> self,
                                                             const EndpointOptions& options) {
  return host::translating_errors([&] {
    queues::Handles handles;
    Lease held = lease(options, handles);
    return std::make_unique<QueueEndpoint>(std::static_pointer_cast<QueueNode>(self), std::move(held),
                                           std::move(handles));
  });
}

void QueueNode::add_medium(std::shared_ptr<rma::Medium> medium) {
  const std::scoped_lock lock(media_mutex_);
  media_.add(std::move(medium));
  ++media_version_;
}

void QueueNode::remove_medium(const rma::Medium& medium) {
  const std::scoped_lock lock(media_mutex_);
  media_.remove(medium);
  ++media_version_;
}

void QueueNode::MediaView::refresh() {
  const std::scoped_lock lock(node_.media_mutex_);
  media_ = node_.media_;
  version_ = node_.media_version_;
}

}  // namespace tagwire::client
