// An endpoint as its polling core sees it: the engine, the rings, and the descriptors that wake each side.
#pragma once

#include "engine/ipc/shared_memory.hpp"
#include "engine/pollers/queue_server.hpp"
#include "engine/runtime/shard.hpp"

namespace tagwire::pollers {

// A client's memory, and what keeps it mapped.
struct ClientMemory {
  ipc::Window window;
  std::shared_ptr<std::byte> mapping;
};

// The client gets nothing that the core reads from or could block on. The core only watches the doorbell, and
// only sends on the other two.
class ServedEndpoint {
 public:
  // Fills `handles`. Throws `Error`.
  ServedEndpoint(runtime::Attachment attached, ClientMemory memory, std::uint32_t max_operations,
                 ipc::Handles& handles);

  // For any thread.
  [[nodiscard]] bool closed() const { return closed_; }
  [[nodiscard]] const char* fault() const { return fault_; }
  [[nodiscard]] int doorbell() const { return doorbell_.get(); }

  // For the core. Each returns whether it did anything.
  bool take_work(runtime::Shard& shard) {
    if (!service.has_work()) return false;
    shard.wake(attachment);
    attachment.engine->set_time(shard.now());
    service.take_work();
    if (service.fault() != nullptr) hang_up();
    return true;
  }
  bool give_results() {
    const bool any = service.has_results() && ring(service.give_results());
    if (attachment.engine->closed() && !closed_) closed_ = true;
    return any;
  }
  void ask_for_bell() { layout_->core_asleep.value = 1; }
  void abandon() {
    service.abandon();
    hang_up();
  }

  runtime::Attachment attachment;

 private:
  bool ring(QueueServer::Given given);
  void hang_up();

  ClientMemory memory_;
  std::shared_ptr<ipc::Layout> layout_;
  pmd_glue::UniqueFd doorbell_;
  pmd_glue::UniqueFd completions_;
  pmd_glue::UniqueFd service_bell_;
  std::atomic<bool> closed_{false};
  std::atomic<const char*> fault_{nullptr};

 public:
  QueueServer service;
};

}  // namespace tagwire::pollers
