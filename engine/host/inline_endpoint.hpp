#pragma once

#include "engine/host/backoff.hpp"
#include "engine/host/inline_node.hpp"

namespace tagwire::host {

// An endpoint in inline mode: one core of a node, and the loops that turn it.
class InlineEndpoint {
 public:
  InlineEndpoint(std::shared_ptr<InlineNode> node, const EndpointOptions& options)
      : node_(std::move(node)), bound_(node_->attach(options)) {}
  InlineEndpoint(const InlineEndpoint&) = delete;
  InlineEndpoint& operator=(const InlineEndpoint&) = delete;
  ~InlineEndpoint() {
    core().cancel_all();
    close();
    node_->detach(bound_.port);
  }

  [[nodiscard]] core::Core& core() const { return *bound_.core; }
  [[nodiscard]] Address address() const { return {node_->ip(), bound_.port}; }

  // A lone operation goes out at once. With others under way it waits for the next poll, to share a packet.
  Operation started(const Peer& peer, Operation operation) {
    if (operation && core().is_lone(peer)) {
      node_->transmit_now(bound_);
      backoff_.reset();
    }
    return operation;
  }

  // The core's time is that of the last turn, which a timeout must not count from.
  core::Core& core_for(const TargetOptions& options) {
    if (options.timeout) core().set_time(node_->now());
    return core();
  }

  std::size_t poll(std::span<Completion> completions) {
    node_->turn(/*linger=*/false);
    return core().reap(completions);
  }

  std::size_t wait(std::span<Completion> completions, Duration timeout) {
    turn_until([this] { return core().has_completions(); }, timeout);
    return core().reap(completions);
  }

  void close() {
    core().set_time(node_->now());
    core().close();
    turn_until([this] { return core().closed(); }, Duration::max());
  }

 private:
  template <class Done>
  void turn_until(Done done, Duration timeout) {
    const Time deadline = after(node_->now(), std::max(timeout, Duration::zero()));
    for (;;) {
      const bool active = node_->turn(/*linger=*/!done());
      if (active) backoff_.reset();
      if (done()) return;
      const Time now = node_->now();
      if (now >= deadline) return;
      if (!active) backoff_.pause(now, std::min(deadline, node_->next_deadline()));
    }
  }

  std::shared_ptr<InlineNode> node_;
  InlineNode::Bound bound_;
  Backoff backoff_;
};

}  // namespace tagwire::host
