#pragma once

#include "engine/host/hosts.hpp"
#include "engine/host/shard.hpp"
#include "engine/host/stand_in.hpp"
#include "engine/monitor/monitor.hpp"

namespace tagwire::host {

// Inline mode: one shard, turned by whichever of its endpoints the caller polls, or by the stand-in while it
// polls none.
class InlineNode final : public NodeHost {
 public:
  // An endpoint's descriptor, once the caller has asked for it.
  struct Signal : Hook<Signal> {
    const core::Core* core = nullptr;
    pmd_glue::UniqueFd ready;  // readable while there are completions
    bool raised = false;
  };

  explicit InlineNode(const NodeOptions& options);

  std::unique_ptr<EndpointHost> open_endpoint(std::shared_ptr<NodeHost> self,
                                              const EndpointOptions& options) override;
  NodeInfo info() override;
  std::string metrics() override;
  Counters counters() override;
  void add_medium(std::shared_ptr<rma::Medium> medium) override;
  void remove_medium(const rma::Medium& medium) override;

  [[nodiscard]] Security security() const { return credentials_.security; }
  [[nodiscard]] StandIn& stand_in() { return stand_in_; }

  // All below needs this.
  StandIn::Presence enter() { return StandIn::Presence(&stand_in_); }
  [[nodiscard]] Shard& shard() { return shard_; }
  void add_signal(Signal& signal) { signals_.push_back(signal); }
  // Brings the endpoints' descriptors up to date.
  void signal_completions();

 private:
  Duration turn_for_caller();

  std::string link_name_;
  transport::Credentials credentials_;
  Shard shard_;
  List<Signal, Signal> signals_;
  // Last, so that their threads end first.
  StandIn stand_in_;
  monitor::Monitor monitor_;
};

}  // namespace tagwire::host
