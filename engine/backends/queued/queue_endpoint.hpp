// An endpoint whose engine runs on a polling core, and is reached through rings.
#pragma once

#include "engine/backends/inline/progress_thread.hpp"
#include "engine/backends/queued/bounce/bounce_worker.hpp"
#include "engine/backends/queued/completion_reader.hpp"
#include "engine/backends/queued/work_submitter.hpp"

namespace tagwire::backends {

// Operations go on the work ring and return at once, and a question waits for its answer.
class QueueEndpoint final : public EndpointBackend {
 public:
  QueueEndpoint(std::shared_ptr<QueueNode> node, QueueNode::Lease lease, ipc::Handles handles);
  ~QueueEndpoint() override;

  Operation post(WorkRequest& request) override;
  Status query(const Work& question, Answer& answer) override;
  std::size_t poll(std::span<tw_completion> completions, std::optional<Duration> timeout) override;
  int descriptor() override;
  bool prepare_wait() override;

 private:
  ProgressThread::CallGuard enter() { return ProgressThread::CallGuard(helper_.get()); }
  Status choose_backing(WorkRequest& request);
  bool durable(const WorkRequest& request);
  bool start_helper(bool flushing);
  Duration turn_for_caller();
  bool cancel(std::uint64_t handle);
  std::size_t reap(std::span<tw_completion> completions);
  void ready_descriptor();

  std::shared_ptr<QueueNode> node_;
  // Before the lease, so that no copy is given to another while the engine may use it.
  PendingOps pending_;
  QueueNode::Lease lease_;
  QueuePair queues_;
  QueueNode::MappingsView mappings_;
  WorkSubmitter submitter_;
  CompletionReader reader_;
  BounceWorker bounces_;
  bool closed_ = false;
  bool waits_by_request_ = false;
  bool watched_ = false;  // the caller has asked for the descriptor
  os::Backoff helper_backoff_{/*link_wakes=*/true};
  // Serves bounce requests while the caller is away. It is last, so that it ends first.
  std::unique_ptr<ProgressThread> helper_;
};

}  // namespace tagwire::backends
