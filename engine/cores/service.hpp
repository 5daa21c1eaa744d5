#pragma once

#include "engine/core/core.hpp"
#include "engine/queues/layout.hpp"

namespace tagwire::cores {

// The engine's side of one endpoint's queues. It turns work into calls of the core, and completions, errands
// and answers into cells. It does no I/O, never waits for the client, and believes nothing that it has not
// copied and checked.
class Service {
 public:
  struct Given {
    bool completions = false;
    bool service = false;  // errands or an answer
  };

  Service(core::Core& core, queues::Layout& layout, queues::Window window, std::uint32_t max_operations);

  [[nodiscard]] bool has_work() const { return !ended_ && work_.waiting() != 0; }
  // All that is there now, which the size of the ring bounds.
  void take_work();
  [[nodiscard]] bool has_results() const {
    return !ended_ && (core_.has_completions() || core_.wants_errand() || question_);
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
  void perform(const queues::Work& work, std::uint32_t position, ConstBytes payload);
  bool find_segments(const queues::Work& work, ConstBytes payload);
  ConstBuffers sources();
  Operation send(const queues::Work& work, std::uint64_t context, const ConstBuffers& data);
  Operation receive(const queues::Work& work, std::uint64_t context, const Buffers& buffers);
  Operation post_message(const queues::Work& work, std::uint64_t context, Bytes buffer);
  Operation post(const queues::Work& work, std::uint64_t context, ConstBytes payload);
  void report_refusal(const queues::Work& work, Status status);
  void answer(const queues::Work& work, std::uint32_t position);
  bool give_completions();
  bool give_errands();

  core::Core& core_;
  queues::Layout& layout_;
  queues::Window window_;
  queues::Consumer<queues::WorkRing> work_;
  queues::Producer<queues::DoneRing> done_;
  queues::Producer<queues::ErrandRing> errands_;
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

}  // namespace tagwire::cores
