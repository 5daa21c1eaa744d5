// The base of nodes whose engines run on polling cores, in the program or in the daemon.
#pragma once

#include <functional>

#include "engine/backends/backend.hpp"
#include "engine/backends/queued/bounce/shared_heap.hpp"

namespace tagwire::backends {

// Any thread may call a node, and its endpoints are independent of each other.
class QueueNode : public NodeBackend {
 public:
  // The engine's side of an endpoint, which ends when this is destroyed.
  using Lease = std::shared_ptr<void>;

  std::unique_ptr<EndpointBackend> open_endpoint(std::shared_ptr<NodeBackend> self,
                                                 const EndpointOptions& options) final;
  void add_mapping(std::shared_ptr<rma::PersistentMapping> mapping) override;
  void remove_mapping(const rma::PersistentMapping& mapping) override;

  // Null if the engine reaches all of this process's memory.
  [[nodiscard]] virtual SharedHeap* heap() { return nullptr; }

  // An endpoint's own copy of the mapped files, so that it needs a lock only when they have changed.
  class MappingsView {
   public:
    explicit MappingsView(QueueNode& node) : node_(node) {}
    const rma::PersistentMappings& get() {
      if (version_ != node_.mappings_version_.load(std::memory_order_relaxed)) refresh();
      return mappings_;
    }

   private:
    void refresh();

    QueueNode& node_;
    rma::PersistentMappings mappings_;
    std::uint64_t version_ = 0;
  };

 private:
  // Throws `Error`.
  virtual Lease lease(const EndpointOptions& options, ipc::Handles& handles) = 0;

  std::mutex mappings_mutex_;
  rma::PersistentMappings mappings_;
  std::atomic<std::uint64_t> mappings_version_{0};
};

}  // namespace tagwire::backends
