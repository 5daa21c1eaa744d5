// An endpoint in inline mode, whose engine runs inside the program's own calls.
#pragma once

#include "engine/backends/inline/inline_node.hpp"
#include "engine/backends/peer_names.hpp"

namespace tagwire::backends {

class InlineEndpoint final : public EndpointBackend {
 public:
  InlineEndpoint(InlineNode& node, runtime::Attachment attachment);
  ~InlineEndpoint() override;

  Operation post(WorkRequest& request) override;
  Status query(const WorkRequest& question, Answer& answer) override;
  std::size_t poll(std::span<tw_completion> completions, std::optional<Duration> timeout) override;
  void flush() override;
  int descriptor() override;
  bool prepare_wait() override;

 private:
  struct Entry;

  [[nodiscard]] protocol::Engine& engine() const { return *attachment_.engine; }
  template <class Condition>
  void turn_until(Condition done, Duration timeout);
  void close_engine();

  InlineNode& node_;
  runtime::Shard& shard_;
  runtime::Attachment attachment_;
  PeerNames names_;
  InlineNode::Signal signal_;
};

}  // namespace tagwire::backends
