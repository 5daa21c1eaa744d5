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
  Status query(const Work& question, Answer& answer) override;
  std::size_t poll(std::span<tw_completion> completions, std::optional<Duration> timeout) override;
  int descriptor() override;
  bool prepare_wait() override;

  // For a caller that outlives the daemon. With true, a wait also ends when either of the next two is.
  void wake_for_news(bool wakes) { wakes_for_news_ = wakes; }
  // The daemon is lost, and every completion has been polled.
  [[nodiscard]] bool finished() const { return finished_; }
  [[nodiscard]] bool stop_is_news() const { return !stop_noted_ && queues_.layout().stopping.value != 0; }
  void note_stop() { stop_noted_ = true; }

 private:
  using Route = WorkSubmitter::Route;

  ProgressThread::CallGuard enter() { return ProgressThread::CallGuard(helper_.get()); }
  auto serving() {
    return [this] { return bounces_.run(); };
  }
  Status make_room(const WorkRequest& request);
  Status choose_flusher(WorkRequest& request, Route route);
  bool durable(const WorkRequest& request);
  bool start_helper(bool flushing);
  Duration turn_for_caller();
  bool cancel(std::uint64_t handle);
  void wait(Duration timeout);
  std::size_t reap(std::span<tw_completion> completions);
  void ready_descriptor();

  std::shared_ptr<DaemonWatch> watch_;
  QueuePair queues_;
  PendingOps pending_;
  std::unique_ptr<BouncePool> copies_;
  BounceWorker bounces_;
  WorkSubmitter submitter_;
  CompletionReader reader_;
  std::shared_ptr<void> engine_;
  bool wakes_for_news_ = false;
  bool stop_noted_ = false;
  bool finished_ = false;
  bool closed_ = false;
  bool waits_by_request_ = false;
  bool watched_ = false;  // the caller has asked for the descriptor
  pmd_glue::Backoff helper_backoff_{/*link_wakes=*/true};
  // Serves the copy log while the caller is away. It is last, so that it ends first.
  std::unique_ptr<ProgressThread> helper_;
};

}  // namespace tagwire::backends
