// The client's side of an endpoint's rings, and of the descriptors that wake either side.
#pragma once

#include "engine/backends/queued/daemon_watch.hpp"
#include "engine/ipc/shared_memory.hpp"
#include "pmd_glue/os/backoff.hpp"
#include "pmd_glue/os/fast_clock.hpp"
#include "pmd_glue/os/wake_set.hpp"

namespace tagwire::backends {

// It also knows whether anybody is still at the other end. It makes a system call only to sleep, to wake a
// core that sleeps, and every 10 ms while nothing comes.
//
// While it expects something of a daemon, it posts a cell that does nothing once a second. A daemon that
// leaves the work ring unread for too long is given up: the endpoint is lost just as if the daemon had died.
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
      if (state_ == State::asked) settle();
    }
    void mute(int quiet);

   private:
    enum class State : std::uint8_t { quiet, asked, muted };

    void settle();
    void drain();

    std::atomic<std::uint32_t>& wanted_;
    pmd_glue::UniqueFd socket_;
    ssize_t owed_ = 0;  // rings that the core has begun, and that have not been read
    State state_{};
  };

  // It takes the descriptors and the mapping. `watch` is null if the core is in this process, and is then
  // waited for without limit.
  QueuePair(ipc::Handles& handles, DaemonWatch* watch, bool accepts_barriers);

  [[nodiscard]] const ipc::QueueFile& file() const { return file_; }
  [[nodiscard]] ipc::Layout& layout() const { return *layout_; }

  // Nothing more will come from the core. What had come by then can still be read.
  [[nodiscard]] bool lost() const { return connection_ != Connection::up; }
  [[nodiscard]] bool given_up() const { return connection_ == Connection::given_up; }
  [[nodiscard]] std::uint32_t completions_waiting() const {
    return lost() ? last_completion_ - done.position() : done.waiting();
  }
  [[nodiscard]] std::uint64_t log_tail() const {
    return lost() ? last_record_ : layout_->log_tail.value.load();
  }
  // Finds out whether it is lost, unless it has looked lately. `expecting` says whether the core owes
  // anything.
  void look_for_loss(Time now, bool expecting) {
    if (now >= next_look_) look(now, expecting);
  }
  void look(Time now, bool expecting);
  // After the loss: keeps the bell's descriptor, and makes it quiet for good.
  void mute(Bell& bell) const { bell.mute(quiet_.get()); }
  Time now() { return clock_.now(); }

  bool has_room(std::size_t payload) { return work_.has_room(1 + ipc::cells_for(payload)); }
  // False after `patience`, or if the core is lost. `meanwhile` must serve the copy log, which the core may
  // be waiting for. It returns how long it can be left alone, or `kSpin` if it has done something.
  template <class Meanwhile>
  bool make_room(std::size_t payload, Duration patience, Meanwhile meanwhile) {
    // Nothing rings for room.
    wait_until([&] { return has_room(payload); },
               [&] { return std::min<Duration>(meanwhile(), std::chrono::microseconds(100)); },
               after(now(), patience), Wait::for_service);
    return !lost() && has_room(payload);
  }
  [[nodiscard]] std::uint32_t position() const { return work_.position(); }
  // Whether the core has yet to take the work at this position.
  [[nodiscard]] bool holds(std::uint32_t position) const {
    return position - work_.taken() < ipc::WorkRing::kCells;
  }
  // For the next cell, which must have room.
  void offer_host(const base::WorkRequest& request) {
    if (!base::is_ipv4(request.work.ip))
      layout_->work_hosts[position() % ipc::WorkRing::kCells] = request.host();
  }
  // There must be room.
  void post(const ipc::Work& work, ConstBytes payload = {}) {
    work_.prefetch();
    ipc::Work& cell = work_.next() = work;
    cell.payload = static_cast<std::uint16_t>(payload.size());
    if (!payload.empty()) add_payload(payload);
    work_.publish();
    wake_core();
  }
  // Shows the core that this process runs. It does nothing if the ring is full.
  void post_nothing() {
    if (has_room(0)) post({.verb = ipc::Verb::bounce_done});
  }
  void wake_core() {
    auto& asleep = layout_->core_asleep.value;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if ((needs_barrier_ || asleep.load(std::memory_order_relaxed) != 0) && asleep.exchange(0) != 0)
      pmd_glue::ring(doorbell_);
  }

  // Posts a question and waits. Null if the core is lost.
  template <class Meanwhile>
  const ipc::Answer* ask(const base::WorkRequest& question, Meanwhile meanwhile) {
    if (!make_room(0, Duration::max(), meanwhile)) return nullptr;
    const std::uint32_t expected = position() + 1;
    offer_host(question);
    post(question.work);
    const auto answered = [&] { return layout_->answered.value == expected; };
    wait_until(answered, meanwhile, kNever, Wait::for_service);
    // An answer that came too late may rest on records of the log that will never be read.
    return answered() && !given_up() ? &layout_->answer : nullptr;
  }

  enum class Wait : std::uint8_t {
    for_service,
    for_completions,  // of operations that end by themselves
    for_arrivals,     // completions that may never come
  };
  // It spins, yields and sleeps until `ready`, the deadline, or until `bell` is readable.
  // A wait for service also ends when the core is lost.
  template <class Ready, class Meanwhile>
  void wait_until(Ready ready, Meanwhile meanwhile, Time deadline, Wait wait, int bell = -1) {
    const bool for_completions = wait != Wait::for_service;
    pmd_glue::Backoff backoff(/*link_wakes=*/true);
    while (!ready() && (for_completions || !lost())) {
      const Duration allowed = meanwhile();
      const Time time = now();
      if (time >= deadline) return;
      if (allowed == pmd_glue::Backoff::kSpin) backoff.reset();
      const Duration pause = std::min(allowed, backoff.next(time, deadline));
      if (pause <= pmd_glue::Backoff::kYield) {
        pause == pmd_glue::Backoff::kSpin ? _mm_pause() : std::this_thread::yield();
        continue;
      }
      service.ask();
      if (for_completions) completions.ask();
      const bool rung =
          !ready() && meanwhile() != pmd_glue::Backoff::kSpin && sleep(pause, for_completions, bell);
      service.withdraw();
      if (for_completions) completions.withdraw();
      if (rung) return;
      look_for_loss(now(), wait != Wait::for_arrivals);
    }
  }

  [[nodiscard]] bool backlogged() const { return layout_->backlog.value != 0; }

 private:
  enum class Connection : std::uint8_t { up, hung_up, given_up };

  bool has_stopped(Time now, bool expecting);
  void add_payload(ConstBytes payload);
  bool sleep(Duration pause, bool for_completions, int bell);

  ipc::QueueFile file_;
  ipc::Layout* layout_;
  DaemonWatch* watch_;
  const bool needs_barrier_;
  pmd_glue::UniqueFd doorbell_;
  pmd_glue::UniqueFd quiet_;
  ipc::Producer<ipc::WorkRing> work_;
  pmd_glue::FastClock clock_;
  Time next_look_;
  Time next_probe_;
  Duration unread_for_{};    // how long the core has been seen to take no work
  std::uint32_t taken_ = 0;  // these two are from the last look
  std::uint32_t posted_ = 0;
  std::atomic<Connection> connection_{};
  std::uint32_t last_completion_ = 0;  // these two are set at the loss
  std::uint64_t last_record_ = 0;

 public:
  ipc::Consumer<ipc::DoneRing> done;
  Bell completions;
  Bell service;
};

}  // namespace tagwire::backends
