#pragma once

#include "engine/ipc/layout.hpp"
#include "engine/protocol/engine.hpp"

namespace tagwire::pollers {

// The engine's side of one endpoint's queues. It turns work into calls of the core, and completions, errands
// and answers into cells. It does no I/O, never waits for the client, and believes nothing that it has not
// copied and checked.
class QueueServer {
 public:
  struct Given {
    bool completions = false;
    bool service = false;  // errands or an answer
  };

  QueueServer(protocol::Engine& engine, ipc::Layout& layout, ipc::Window window,
              std::uint32_t max_operations);

  [[nodiscard]] bool has_work() const { return !ended_ && work_.waiting() != 0; }
  // All that is there now, which the size of the ring bounds.
  void take_work();
  [[nodiscard]] bool has_results() const {
    return !ended_ && (engine_.has_completions() || engine_.wants_bounce() || question_);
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

  void reject(const char* fault);
  void perform(const ipc::Work& work, std::uint32_t position, ConstBytes payload);
  bool find_segments(const ipc::Work& work, ConstBytes payload);
  ConstBuffers sources();
  Operation send(const ipc::Work& work, std::uint64_t context, const ConstBuffers& data);
  Operation receive(const ipc::Work& work, std::uint64_t context, const Buffers& buffers);
  Operation post_message(const ipc::Work& work, std::uint64_t context, Bytes buffer);
  Operation post(const ipc::Work& work, std::uint64_t context, ConstBytes payload);
  void report_refusal(const ipc::Work& work, Status status);
  void answer(const ipc::Work& work, std::uint32_t position);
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
  std::unique_ptr<std::uint64_t[], Free> handles_;  // the core's, by slot; stale ones find nothing
  std::array<Bytes, kMaxSegments> segments_;
  std::size_t segment_count_ = 0;
  std::array<ConstBytes, kMaxSegments> sources_;
  std::optional<Question> question_;
  const char* fault_ = nullptr;
  bool ended_ = false;
  bool retired_ = false;
  bool cancelled_all_ = false;
  bool backlog_ = false;
};

}  // namespace tagwire::pollers
