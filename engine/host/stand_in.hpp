#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>

#include "engine/base/types.hpp"
#include "pmd_glue/unique_fd.hpp"

namespace tagwire::host {

// A thread that turns a node while its caller is away, and the rule for which of the two may touch it.
//
// The caller raises a flag for the length of each call, and then looks whether the stand-in has raised
// its own. Each needs a barrier between its store and its load. The stand-in pays for both, with
// `membarrier`, so a call costs two plain stores and a load, and a lock only on coming back.
class StandIn {
 public:
  // Turns the node once, and returns how long to wait before the next.
  using Turn = std::function<Duration()>;

  // The wait ends early when `descriptor` is readable, unless that is -1.
  StandIn(Turn turn, int descriptor);
  StandIn(const StandIn&) = delete;
  StandIn& operator=(const StandIn&) = delete;
  ~StandIn();

  // While one exists, the stand-in does not touch the node. They don't nest. There may be no stand-in.
  class [[nodiscard]] Presence {
   public:
    explicit Presence(StandIn* stand_in) : stand_in_(stand_in) {
      if (stand_in == nullptr) return;
      stand_in->present_.store(true, std::memory_order_relaxed);
      if (stand_in->has_membarrier_) {
        std::atomic_signal_fence(std::memory_order_seq_cst);
      } else {
        stand_in->present_.store(true);
      }
      if (stand_in->standing_in_.load()) stand_in->dismiss();
    }
    Presence(const Presence&) = delete;
    Presence& operator=(const Presence&) = delete;
    ~Presence() {
      if (stand_in_ != nullptr) stand_in_->present_.store(false, std::memory_order_release);
    }

   private:
    StandIn* stand_in_;
  };

  // The caller has turned the node itself. One that only posts is stood in for all the same.
  void note_turn() { turned_.store(true, std::memory_order_relaxed); }

  // The caller is about to sleep, so the stand-in starts at once.
  void call();

 private:
  void run();
  bool await_absence();
  bool take_over();
  void stand_in();
  void dismiss();

  Turn turn_;
  int descriptor_;
  bool has_membarrier_;
  std::atomic<bool> present_{false};
  std::atomic<bool> turned_{false};
  std::atomic<bool> standing_in_{false};
  std::atomic<bool> dismissing_{false};
  std::atomic<bool> called_{false};
  std::atomic<bool> stopping_{false};
  std::mutex node_mutex_;  // held for each of the stand-in's turns
  pmd_glue::UniqueFd bell_;
  std::thread thread_;
};

}  // namespace tagwire::host
