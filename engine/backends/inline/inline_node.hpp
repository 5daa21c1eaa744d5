// A node in inline mode, which has one shard.
#pragma once

#include "engine/backends/backend.hpp"
#include "engine/backends/inline/progress_thread.hpp"
#include "engine/monitor/monitor.hpp"
#include "engine/runtime/shard.hpp"

namespace tagwire::backends {

// The shard runs when the program polls any of its endpoints. While the program polls none, the progress
// thread runs it.
class InlineNode final : public NodeBackend {
 public:
  // An endpoint's descriptor, once the caller has asked for it.
  struct Signal : Hook<Signal> {
    const protocol::Engine* engine = nullptr;
    pmd_glue::UniqueFd ready;  // readable while there are completions
    bool raised = false;
  };

  explicit InlineNode(const NodeOptions& options);

  std::unique_ptr<EndpointBackend> open_endpoint(const EndpointOptions& options,
                                                 const runtime::Identity& identity) override;
  [[nodiscard]] bool runs_in_calls() const override { return true; }
  NodeInfo info() override;
  std::string metrics() override;
  Counters counters() override;
  void add_mapping(std::shared_ptr<rma::PersistentMapping> mapping) override;
  void remove_mapping(const rma::PersistentMapping& mapping) override;

  [[nodiscard]] Security security() const { return credentials_.security; }
  [[nodiscard]] ProgressThread& progress_thread() { return progress_thread_; }

  // All below needs this.
  ProgressThread::CallGuard enter() { return ProgressThread::CallGuard(&progress_thread_); }
  [[nodiscard]] runtime::Shard& shard() { return shard_; }
  void add_signal(Signal& signal) { signals_.push_back(signal); }
  // Brings the endpoints' descriptors up to date.
  void signal_completions();

 private:
  Duration turn_for_caller();

  std::string link_name_;
  transport::Credentials credentials_;
  std::string key_file_;
  runtime::Shard shard_;
  List<Signal, Signal> signals_;
  // Last, so that their threads end first.
  ProgressThread progress_thread_;
  monitor::Monitor monitor_;
};

}  // namespace tagwire::backends
