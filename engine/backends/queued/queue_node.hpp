// The base of nodes whose engines run on polling cores, in the program or in the daemon.
#pragma once

#include "engine/backends/backend.hpp"
#include "engine/backends/queued/shared_areas.hpp"
#include "pmd_glue/os/barrier.hpp"

namespace tagwire::backends {

// Any thread may call a node, and its endpoints are independent of each other.
class QueueNode : public NodeBackend {
 public:
  // What a node gets from a polling core for one endpoint.
  struct Lease {
    ipc::Handles handles;
    std::shared_ptr<void> engine;        // the engine's side, which ends when this is destroyed
    const SharedAreas* areas = nullptr;  // these three are null if the engine is in this process
    std::shared_ptr<DaemonWatch> watch{};
    std::atomic<bool>* closing = nullptr;
  };

  // Whether polling cores can impose barriers on this process. It is asked before the node starts a thread.
  const bool accepts_barriers = pmd_glue::accept_barriers(pmd_glue::BarrierFrom::any_process);

  void add_mapping(std::shared_ptr<rma::PersistentMapping> mapping) override;
  void remove_mapping(const rma::PersistentMapping& mapping) override;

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
  std::mutex mappings_mutex_;
  rma::PersistentMappings mappings_;
  std::atomic<std::uint64_t> mappings_version_{0};
};

}  // namespace tagwire::backends
