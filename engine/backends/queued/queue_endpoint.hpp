// An endpoint whose engine runs on a polling core, and is reached through rings.
#pragma once

#include "engine/backends/inline/progress_thread.hpp"
#include "engine/backends/queued/completion_reader.hpp"
#include "engine/backends/queued/work_submitter.hpp"

namespace tagwire::backends {

// Operations go on the work ring and return at once, and a question waits for its answer.
class QueueEndpoint final : public EndpointBackend {
 public:
  QueueEndpoint(QueueNode& node, QueueNode::Lease lease);
  ~QueueEndpoint() override;

  Operation post(WorkRequest& request) override;
  Status query(const WorkRequest& question, Answer& answer) override;
  std::size_t poll(std::span<tw_completion> completions, std::optional<Duration> timeout) override;
  int descriptor() override { return queues_.completions.descriptor(); }
  bool prepare_wait() override;

  // From now on a wait ends when the endpoint is lost, and after that when `bell` is readable.
  void report_news(int bell) { successor_bell_ = bell; }
  // Whether it is lost, and every completion has been polled.
  [[nodiscard]] bool has_news() const {
    return successor_bell_ >= 0 && phase_ == Phase::open && queues_.lost() && pending_.empty();
  }
  void take_news() { phase_ = Phase::told_of_loss; }
  [[nodiscard]] bool awaits_successor() const { return phase_ == Phase::told_of_loss; }

 private:
  using Route = WorkSubmitter::Route;
  enum class Phase : std::uint8_t { open, told_of_loss, closed };

  ProgressThread::CallGuard enter() { return ProgressThread::CallGuard(helper_.get()); }
  auto serving() {
    return [this] { return bounces_.run(); };
  }
  void begin_closing();
  Status make_room(const WorkRequest& request);
  Status choose_reach(WorkRequest& request, Route route);
  bool durable(const WorkRequest& request);
  bool start_helper(bool flushing);
  Duration turn_for_caller();
  bool cancel(std::uint64_t handle);
  void wait(Duration timeout);
  std::size_t reap(std::span<tw_completion> completions);

  std::shared_ptr<DaemonWatch> watch_;
  QueuePair queues_;
  PendingOps pending_;
  std::unique_ptr<BouncePool> copies_;
  BounceWorker bounces_;
  WorkSubmitter submitter_;
  CompletionReader reader_;
  std::shared_ptr<void> engine_;
  std::atomic<bool>* closing_;
  Phase phase_{};
  int successor_bell_ = -1;
  pmd_glue::Backoff helper_backoff_{/*link_wakes=*/true};
  // Serves the copy log while the caller is away. It is last, so that it ends first.
  std::unique_ptr<ProgressThread> helper_;
};

}  // namespace tagwire::backends
