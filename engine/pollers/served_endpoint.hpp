// An endpoint as its polling core sees it: the engine, the rings, and the descriptors that wake each side.
#pragma once

#include "engine/ipc/shared_memory.hpp"
#include "engine/pollers/queue_server.hpp"
#include "engine/runtime/shard.hpp"

namespace tagwire::pollers {

// A client posts without a barrier, which would cost more than the post. So once a core has asked for bells,
// it imposes one, and then looks at the rings again. One serves all its clients.
class Barriers {
 public:
  static bool available();
  // Returns the number of the one that will do.
  std::uint64_t want() { return wanted_ = imposed_ + 1; }
  void impose_if_wanted();
  [[nodiscard]] bool has_passed(std::uint64_t number) const { return imposed_ >= number; }

 private:
  std::uint64_t wanted_ = 0;
  std::uint64_t imposed_ = 0;
};

// What passes from an endpoint to its successor in the next daemon.
struct Inheritance {
  pmd_glue::UniqueFd completions;  // these two are the ends that ring
  pmd_glue::UniqueFd service;
  pmd_glue::UniqueFd doorbell;
  pmd_glue::UniqueFd queues;
  ops::Handover records{};
};

// The client gets nothing that the core reads from or could block on. The core only watches the doorbell, and
// only sends on the other two.
class ServedEndpoint final : public runtime::Caller {
 public:
  // What a polling core knows of the other side. By default that is this process.
  struct Client {
    std::shared_ptr<const ClientMemory> memory{};
    bool internal = false;
    Inheritance* inheritance = nullptr;  // `handles` then gets no descriptors
  };

  // Fills `handles`. Throws `Error`.
  ServedEndpoint(runtime::Attachment attached, const Client& client, std::uint32_t max_operations,
                 ipc::Handles& handles);

  // For any thread.
  [[nodiscard]] bool closed() const { return closed_; }
  [[nodiscard]] const char* fault() const { return fault_; }
  [[nodiscard]] int doorbell() const { return own_.doorbell.get(); }

  // For the core. Each returns whether it did anything.
  bool take_work(runtime::Shard& shard) {
    if (!service.has_work() && !(service.waits_for_client() && service.has_news(shard.now()))) return false;
    shard.wake(attachment);
    attachment.engine->set_time(shard.now());
    const bool any = service.take_work();
    if (service.fault() != fault_) hang_up();
    return any;
  }
  bool give_results() {
    const bool any = service.has_results() && ring(service.give_results());
    if (attachment.engine->closed() && !closed_) closed_ = true;
    return any;
  }
  void ask_for_bell(Barriers& barriers) {
    if (file_.layout().core_asleep.value.exchange(1) == 0) barrier_ = barriers.want();
  }
  // Pass null if the core polls the rings in every turn, and not only while the endpoint is awake.
  void rest_on_bell(Barriers* barriers) { rests_behind_ = barriers; }
  bool may_rest() override;
  // Whether a client in another process still uses it.
  [[nodiscard]] bool can_pass_on() const { return memory_ != nullptr && !service.ended(); }
  // For a suspended engine. Nothing if its client has broken it meanwhile. Throws `Error`.
  std::optional<Inheritance> pass_on();
  void abandon() {
    service.abandon();
    hang_up();
  }

  runtime::Attachment attachment;

 private:
  bool ring(QueueServer::Given given);
  void hang_up();

  std::shared_ptr<const ClientMemory> memory_;
  Inheritance own_;
  ipc::QueueFile file_;
  std::atomic<bool> closed_{false};
  std::atomic<const char*> fault_{nullptr};
  Barriers* rests_behind_ = nullptr;
  std::uint64_t barrier_ = 0;  // after which the client sees the wish for the bell

 public:
  QueueServer service;
};

}  // namespace tagwire::pollers
