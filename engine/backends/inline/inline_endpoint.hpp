#pragma once

#include "engine/backends/inline/inline_node.hpp"

namespace tagwire::backends {

// An endpoint in inline mode: one core of a node, and the calls that turn it.
class InlineEndpoint final : public EndpointBackend {
 public:
  InlineEndpoint(std::shared_ptr<InlineNode> node, runtime::Attachment attachment);
  ~InlineEndpoint() override;

  Operation send(const Peer& peer, std::optional<Tag> tag, const ConstBuffers& data,
                 const SendOptions& options) override;
  Operation receive(std::optional<Tag> tag, const Buffers& buffer, const ReceiveOptions& options) override;
  Operation receive(const Message& claimed, const Buffers& buffer, std::uint64_t context) override;
  Operation receive_many(std::optional<Tag> tag, Bytes buffer, const ReceiveManyOptions& options) override;
  std::optional<Message> peek(Tag tag, const ReceiveOptions& options, bool claim) override;
  bool discard(const Message& claimed) override;
  Target expose(const Buffers& buffer, const TargetOptions& options) override;
  Target expose_constant(const ConstBuffers& data, const TargetOptions& options) override;
  Region open_region(const Buffers& buffer, const RegionOptions& options) override;
  Region open_constant_region(const ConstBuffers& data, const RegionOptions& options) override;
  Operation write(const Peer& peer, ops::Place place, const ConstBuffers& data,
                  const RmaOptions& options) override;
  Operation read(const Peer& peer, ops::Place place, const Buffers& buffer,
                 const RmaOptions& options) override;
  Operation atomic(const Peer& peer, ops::Place place, const Atomic& atomic,
                   const RmaOptions& options) override;
  Operation commit(const Peer& peer, Key key, std::span<const Range> ranges,
                   const CommitOptions& options) override;
  Operation finish(const Peer& peer, Tag tag, std::uint32_t code, const FinishOptions& options) override;
  bool cancel(const Operation& operation) override;
  std::optional<PublicKey> public_key(const Peer& peer) override;
  std::optional<Path> path(const Peer& peer) override;
  Counters counters() override;
  std::size_t poll(std::span<Completion> completions, std::optional<Duration> timeout) override;
  void flush() override;
  int descriptor() override;
  bool prepare_wait() override;
  void close() override;

 private:
  struct Entry;

  [[nodiscard]] protocol::Engine& engine() const { return *attachment_.engine; }
  template <class Call>
  auto with_engine(Call call);
  template <class Post>
  Operation start(const Peer& peer, Post post);
  template <class Expose>
  Target arm(const TargetOptions& options, Expose expose);
  template <class Done>
  void turn_until(Done done, Duration timeout);
  void close_engine();

  std::shared_ptr<InlineNode> node_;
  runtime::Shard& shard_;
  runtime::Attachment attachment_;
  InlineNode::Signal signal_;
  bool waits_by_request_ = false;
};

}  // namespace tagwire::backends
