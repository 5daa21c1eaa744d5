#pragma once

#include "engine/cores/service.hpp"
#include "engine/host/shard.hpp"
#include "engine/queues/shared_memory.hpp"

namespace tagwire::cores {

// A client's memory, and what keeps it mapped.
struct ClientMemory {
  queues::Window window;
  std::shared_ptr<std::byte> mapping;
};

// An endpoint on a polling core: its protocol, its queues and their bells.
//
// The client gets nothing that the core reads from or could block on. The core only watches the doorbell, and
// only sends on the other two.
class Tenant {
 public:
  // Fills `handles`. Throws `Error`.
  Tenant(host::Attachment attached, ClientMemory memory, std::uint32_t max_operations,
         queues::Handles& handles);

  // For any thread.
  [[nodiscard]] bool closed() const { return closed_; }
  [[nodiscard]] const char* fault() const { return fault_; }
  [[nodiscard]] int doorbell() const { return doorbell_.get(); }

  // For the core. Each returns whether it did anything.
  bool take_work(host::Shard& shard) {
    if (!service.has_work()) return false;
    shard.wake(attachment);
    attachment.core->set_time(shard.now());
    service.take_work();
    if (service.fault() != nullptr) hang_up();
    return true;
  }
  bool give_results() {
    const bool any = service.has_results() && ring(service.give_results());
    if (attachment.core->closed() && !closed_) closed_ = true;
    return any;
  }
  void ask_for_bell() { layout_->core_asleep.value = 1; }
  void abandon() {
    service.abandon();
    hang_up();
  }

  host::Attachment attachment;

 private:
  bool ring(Service::Given given);
  void hang_up();

  ClientMemory memory_;
  std::shared_ptr<queues::Layout> layout_;
  pmd_glue::UniqueFd doorbell_;
  pmd_glue::UniqueFd completions_;
  pmd_glue::UniqueFd service_bell_;
  std::atomic<bool> closed_{false};
  std::atomic<const char*> fault_{nullptr};

 public:
  Service service;
};

}  // namespace tagwire::cores
