#pragma once

#include "engine/host/inline_node.hpp"

namespace tagwire::host {

// An endpoint in inline mode: one core of a node, and the calls that turn it.
class InlineEndpoint {
 public:
  InlineEndpoint(std::shared_ptr<InlineNode> node, const EndpointOptions& options);
  InlineEndpoint(const InlineEndpoint&) = delete;
  InlineEndpoint& operator=(const InlineEndpoint&) = delete;
  ~InlineEndpoint();

  [[nodiscard]] Address address() const { return {node_->ip(), attachment_.port}; }
  int descriptor();

  template <class Call>
  auto with_core(Call call) {
    const auto presence = node_->enter();
    return call(core());
  }

  // A lone operation goes out at once. With others under way it waits for the next poll, to share a packet.
  template <class Post>
  Operation start(const Peer& peer, Post post) {
    const auto presence = node_->enter();
    const Operation operation = post(core());
    if (operation && core().is_lone(peer)) node_->transmit_now(attachment_);
    return operation;
  }

  // The core's time is that of the last turn, which a timeout must not count from.
  template <class Expose>
  Target expose(const TargetOptions& options, Expose expose) {
    const auto presence = node_->enter();
    if (options.timeout) core().set_time(node_->now());
    return expose(core());
  }

  // With no timeout, it makes one turn.
  std::size_t poll(std::span<Completion> completions, std::optional<Duration> timeout);
  void close();

 private:
  [[nodiscard]] core::Core& core() const { return *attachment_.core; }
  template <class Done>
  void turn_until(Done done, Duration timeout);
  void close_core();

  std::shared_ptr<InlineNode> node_;
  InlineNode::Attachment& attachment_;
};

}  // namespace tagwire::host
