// The client's side of an endpoint's rings, and of the descriptors that wake either side.
#pragma once

#include "engine/ipc/shared_memory.hpp"
#include "engine/os/backoff.hpp"
#include "engine/os/fast_clock.hpp"
#include "pmd_glue/os/wake_set.hpp"

namespace tagwire::backends {

// It also knows whether anybody is still at the other end. It makes a system call only to sleep, to wake a
// core that sleeps, and every 10 ms while nothing comes.
class QueuePair {
 public:
  // A wish to be woken, and the socket that the core answers it on.
  class Bell {
   public:
    Bell(ipc::Word& wanted, pmd_glue::UniqueFd socket) : wanted_(wanted.value), socket_(std::move(socket)) {}
    [[nodiscard]] int descriptor() const { return socket_.get(); }

    // The descriptor is readable only for what comes after this, so look once more.
    void ask();
    void withdraw() {
      if (asked_) settle();
    }
    void mute(int quiet);

   private:
    void settle();
    void drain();

    std::atomic<std::uint32_t>& wanted_;
    pmd_glue::UniqueFd socket_;
    ssize_t owed_ = 0;  // rings that the core has begun, and that have not been read
    bool asked_ = false;
    bool muted_ = false;
  };

  explicit QueuePair(ipc::Handles handles);

  // The core has let go of the endpoint, and touches none of its memory.
  [[nodiscard]] bool lost() const { return lost_; }
  // Finds that out, unless it has looked lately.
  void look_for_loss(Time now) {
    if (now >= next_look_) look(now);
  }
  void look(Time now);
  // After the loss: keeps the bell's descriptor, and makes it quiet for good.
  void mute(Bell& bell) const { bell.mute(quiet_.get()); }
  Time now() { return clock_.now(); }

  // The core takes work without ever waiting, so there is room soon. False after `patience`, or if it is
  // lost.
  bool make_room(std::size_t payload, Duration patience) {
    return work_.has_room(1 + ipc::cells_for(payload)) || wait_for_room(payload, patience);
  }
  [[nodiscard]] std::uint32_t position() const { return work_.position(); }
  // There must be room.
  void post(const ipc::Work& work, ConstBytes payload = {}) {
    work_.prefetch();
    (work_.next() = work).payload = static_cast<std::uint16_t>(payload.size());
    if (!payload.empty()) add_payload(payload);
    work_.publish();
    wake_core();
  }
  void wake_core() {
    auto& asleep = layout_->core_asleep.value;
    if (asleep.load(std::memory_order_relaxed) != 0 && asleep.exchange(0) != 0) pmd_glue::ring(doorbell_);
  }

  // Posts a question and waits. Null if the core is lost.
  // `meanwhile` returns how long it can be left alone, or `kSpin` if it has done something.
  template <class Meanwhile>
  const ipc::Answer* ask(const ipc::Work& question, Meanwhile meanwhile) {
    if (lost_ || !make_room(0, Duration::max())) return nullptr;
    const std::uint32_t expected = position() + 1;
    post(question);
    const auto answered = [&] { return layout_->answered.value == expected; };
    wait_until(answered, meanwhile, kNever, /*for_completions=*/false);
    return answered() ? &layout_->answer : nullptr;
  }
  const ipc::Answer* ask(const ipc::Work& question) {
    return ask(question, [] { return Duration::max(); });
  }

  // Spins, yields and sleeps until `ready`, the deadline or the core's loss.
  template <class Ready, class Meanwhile>
  void wait_until(Ready ready, Meanwhile meanwhile, Time deadline, bool for_completions) {
    os::Backoff backoff(/*link_wakes=*/true);
    while (!ready() && !lost_) {
      const Duration allowed = meanwhile();
      const Time time = now();
      if (time >= deadline) return;
      if (allowed == os::Backoff::kSpin) backoff.reset();
      const Duration pause = std::min(allowed, backoff.next(time, deadline));
      if (pause <= os::Backoff::kYield) {
        pause == os::Backoff::kSpin ? _mm_pause() : std::this_thread::yield();
        continue;
      }
      service.ask();
      if (for_completions) completions.ask();
      if (!ready() && meanwhile() != os::Backoff::kSpin) sleep(pause, for_completions);
      service.withdraw();
      if (for_completions) completions.withdraw();
    }
  }

  [[nodiscard]] bool backlogged() const { return layout_->backlog.value != 0; }

 private:
  bool wait_for_room(std::size_t payload, Duration patience);
  void add_payload(ConstBytes payload);
  void sleep(Duration pause, bool for_completions);

  std::shared_ptr<ipc::Layout> layout_;
  pmd_glue::UniqueFd doorbell_;
  pmd_glue::UniqueFd quiet_;
  ipc::Producer<ipc::WorkRing> work_;
  os::FastClock clock_;
  Time next_look_;
  bool lost_ = false;

 public:
  ipc::Consumer<ipc::DoneRing> done;
  ipc::Consumer<ipc::BounceRing> bounces;
  Bell completions;
  Bell service;
};

}  // namespace tagwire::backends
