// The engine's side of one endpoint's rings.
#pragma once

#include "engine/ipc/layout.hpp"
#include "engine/protocol/engine.hpp"

namespace tagwire::pollers {

// It passes work from the ring to the engine, and completions, bounce requests and answers back. It does no
// I/O, never waits for the client, and believes nothing that it has not copied and checked.
class QueueServer final : ops::MemoryOwner {
 public:
  struct Given {
    bool completions = false;
    bool service = false;  // bounce requests or an answer
  };

  QueueServer(protocol::Engine& engine, ipc::Layout& layout, ipc::Window window,
              std::uint32_t max_operations);

  [[nodiscard]] bool has_work() const { return !ended_ && work_.waiting() != 0; }
  // Takes all the work that is there now, which the size of the ring bounds.
  void take_work();
  [[nodiscard]] bool has_results() const {
    return !ended_ && (engine_.has_completions() || !unsent_.empty() || question_);
  }
  Given give_results();

  // The daemon is stopping. It cancels what is left, which completes as `daemon_lost`.
  void retire();
  // The client has gone. Its memory is not touched again.
  void abandon();
  // What the client did wrong, after which it was abandoned.
  [[nodiscard]] const char* fault() const { return fault_; }

 private:
  struct Question {
    std::uint32_t position;
    bool until_closed;
  };

  struct Unsent : Hook<Unsent> {
    ops::MemoryRequest request;
  };

  void reject(const char* fault);
  void perform(base::WorkRequest& request, std::uint32_t position);
  void answer(ipc::Work& question, std::uint32_t position);
  bool request(const ops::MemoryRequest& request) override;
  bool give_completions();
  bool give_bounces();

  protocol::Engine& engine_;
  ipc::Layout& layout_;
  ipc::Window window_;
  ipc::Consumer<ipc::WorkRing> work_;
  ipc::Producer<ipc::DoneRing> done_;
  ipc::Producer<ipc::BounceRing> bounces_;
  std::uint32_t slots_;
  struct Free {
    void operator()(std::uint64_t* table) const { std::free(table); }
  };
  std::unique_ptr<std::uint64_t[], Free> handles_;  // the engine's, by slot; stale ones find nothing
  List<Unsent, Unsent> unsent_;                     // bounce requests that wait for room in their ring
  base::Pool<Unsent> unsent_pool_;
  std::optional<Question> question_;
  const char* fault_ = nullptr;
  bool ended_ = false;
  bool retired_ = false;
  bool backlog_ = false;
};

}  // namespace tagwire::pollers
