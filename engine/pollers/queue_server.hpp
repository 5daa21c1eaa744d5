// The engine's side of one endpoint's rings.
#pragma once

#include "engine/pollers/bounce_server.hpp"
#include "engine/pollers/client_memory.hpp"

namespace tagwire::pollers {

// It passes work from the ring to the engine, and completions and answers back. It does no I/O, never waits
// for the client, and believes nothing that it has not copied and checked.
class QueueServer {
 public:
  struct Given {
    bool completions = false;
    bool service = false;  // work on the client's memory, or an answer
  };

  // Without `memory` the client is this process, and a buffer is an address.
  QueueServer(protocol::Engine& engine, const ipc::QueueFile& file, const ClientMemory* memory,
              std::uint32_t max_operations);

  [[nodiscard]] bool waits_for_client() const { return bounces_.waiting(); }
  [[nodiscard]] bool has_news(Time now) const { return bounces_.has_news(now); }
  [[nodiscard]] bool has_work() const { return !ended_ && !parked_ && work_.waiting() != 0; }
  // Takes the work that is there now, which the size of the ring bounds, unless the engine has no time for
  // it. Returns whether anything has moved.
  bool take_work();
  [[nodiscard]] bool has_results() const {
    return !ended_ && (has_completions() || bounces_.has_output() || question_);
  }
  Given give_results();

  // While it is parked, new work stays on the ring.
  void park(bool parked) { parked_ = parked; }
  [[nodiscard]] bool ended() const { return ended_; }
  // For a suspended engine, whose results have just been given. The rings are not touched again.
  void save(ops::Handover& to);
  // For one that is new, on the same file. Throws `Error`.
  void restore(ops::Handover& from);

  // The client has gone. Its memory is not touched again.
  void abandon();
  // What the client did wrong, after which it was abandoned.
  [[nodiscard]] const char* fault() const { return fault_; }

  // For any thread. The bytes that went through a copy.
  [[nodiscard]] std::uint64_t copied() const {
    return bounces_.copied() + layout_.copied.value.load(std::memory_order_relaxed);
  }

 private:
  struct Question {
    std::uint32_t position;
    bool until_closed;
  };

  // A completion, with the host that goes beside it if it introduces one.
  struct Result {
    ipc::Done done;
    base::Host host;
  };

  [[nodiscard]] bool has_completions() const { return engine_.has_completions() || !inherited_.empty(); }
  void take_completion(ipc::Done& out, base::Host& beside);
  void reject(const char* fault);
  bool may_go_on();
  void show_fences();
  void perform(base::WorkRequest& request, std::uint32_t position);
  [[nodiscard]] bool locate(Range& segment) const;
  Operation post_lazy(base::WorkRequest& request, std::uint64_t lazy_segments);
  void answer(base::WorkRequest& request, std::uint32_t position);
  bool give_completions();

  protocol::Engine& engine_;
  ipc::Layout& layout_;
  const ClientMemory* memory_;
  ipc::Window short_copies_;  // empty if the client is this process
  ipc::Consumer<ipc::WorkRing> work_;
  ipc::Producer<ipc::DoneRing> done_;
  BounceServer bounces_;
  std::uint32_t slots_;
  struct Free {
    void operator()(std::uint64_t* table) const { std::free(table); }
  };
  std::unique_ptr<std::uint64_t[], Free> handles_;  // the engine's, by slot; stale ones find nothing
  std::optional<Question> question_;
  std::vector<Result> inherited_;  // those that found no room on the ring before a restart, last first
  const char* fault_ = nullptr;
  bool ended_ = false;
  bool parked_ = false;
  bool backlog_ = false;
  bool fenced_ = false;
};

}  // namespace tagwire::pollers
