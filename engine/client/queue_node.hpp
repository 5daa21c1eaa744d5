#pragma once

#include <functional>

#include "engine/client/shared_heap.hpp"
#include "engine/host/hosts.hpp"

namespace tagwire::client {

// A node whose engine is behind queues. Its calls are for any thread, and each endpoint stands alone.
class QueueNode : public host::NodeHost {
 public:
  // The engine's side of an endpoint, which ends when this is destroyed.
  using Lease = std::shared_ptr<void>;

  std::unique_ptr<host::EndpointHost> open_endpoint(std::shared_ptr<NodeHost> self,
                                                    const EndpointOptions& options) final;
  void add_medium(std::shared_ptr<rma::Medium> medium) override;
  void remove_medium(const rma::Medium& medium) override;

  // Null if the engine reaches all of this process's memory.
  [[nodiscard]] virtual SharedHeap* heap() { return nullptr; }

  // An endpoint's own copy of the mapped files, so that it needs a lock only when they have changed.
  class MediaView {
   public:
    explicit MediaView(QueueNode& node) : node_(node) {}
    const rma::Media& get() {
      if (version_ != node_.media_version_.load(std::memory_order_relaxed)) refresh();
      return media_;
    }

   private:
    void refresh();

    QueueNode& node_;
    rma::Media media_;
    std::uint64_t version_ = 0;
  };

 private:
  // Throws `Error`.
  virtual Lease lease(const EndpointOptions& options, queues::Handles& handles) = 0;

  std::mutex media_mutex_;
  rma::Media media_;
  std::atomic<std::uint64_t> media_version_{0};
};

}  // namespace tagwire::client
