// What the public classes stand on. Each mode has its own.
#pragma once

#include <tagwire/tagwire.hpp>

#include "engine/ops/calls.hpp"
#include "engine/os/forks.hpp"
#include "rma/persistent_mapping.hpp"

namespace tagwire::backends {

// The calls of `Endpoint`. No tag means an untagged message, and no timeout one look.
class EndpointBackend : public os::ForkGuard {
 public:
  explicit EndpointBackend(Address own) : address(own) {}
  virtual ~EndpointBackend() = default;

  virtual Operation send(const Peer& peer, std::optional<Tag> tag, const ConstBuffers& data,
                         const SendOptions& options) = 0;
  virtual Operation receive(std::optional<Tag> tag, const Buffers& buffer, const ReceiveOptions& options) = 0;
  virtual Operation receive(const Message& claimed, const Buffers& buffer, std::uint64_t context) = 0;
  virtual Operation receive_many(std::optional<Tag> tag, Bytes buffer, const ReceiveManyOptions& options) = 0;
  virtual std::optional<Message> peek(Tag tag, const ReceiveOptions& options, bool claim) = 0;
  virtual bool discard(const Message& claimed) = 0;
  virtual Target expose(const Buffers& buffer, const TargetOptions& options) = 0;
  virtual Target expose_constant(const ConstBuffers& data, const TargetOptions& options) = 0;
  virtual Region open_region(const Buffers& buffer, const RegionOptions& options) = 0;
  virtual Region open_constant_region(const ConstBuffers& data, const RegionOptions& options) = 0;
  virtual Operation write(const Peer& peer, ops::Place place, const ConstBuffers& data,
                          const RmaOptions& options) = 0;
  virtual Operation read(const Peer& peer, ops::Place place, const Buffers& buffer,
                         const RmaOptions& options) = 0;
  virtual Operation atomic(const Peer& peer, ops::Place place, const Atomic& atomic,
                           const RmaOptions& options) = 0;
  virtual Operation commit(const Peer& peer, Key key, std::span<const Range> ranges,
                           const CommitOptions& options) = 0;
  virtual Operation finish(const Peer& peer, Tag tag, std::uint32_t code, const FinishOptions& options) = 0;
  virtual bool cancel(const Operation& operation) = 0;
  virtual std::optional<PublicKey> public_key(const Peer& peer) = 0;
  virtual std::optional<Path> path(const Peer& peer) = 0;
  virtual Counters counters() = 0;
  virtual std::size_t poll(std::span<Completion> completions, std::optional<Duration> timeout) = 0;
  virtual void flush() {}
  virtual int descriptor() = 0;
  virtual bool prepare_wait() = 0;
  virtual void close() = 0;

  const Address address;
};

class NodeBackend : public os::ForkGuard {
 public:
  static NodeBackend& of(const Node& node) { return *node.node_; }
  virtual ~NodeBackend() = default;

  // `self` is this node, for the endpoint to keep.
  virtual std::unique_ptr<EndpointBackend> open_endpoint(std::shared_ptr<NodeBackend> self,
                                                         const EndpointOptions& options) = 0;
  virtual NodeInfo info() = 0;
  virtual std::string metrics() = 0;
  // A line for the engine's `Inspector`, and its answer. Throws `Error`.
  virtual std::string command(const std::string& line);
  virtual Counters counters() = 0;

  virtual void add_mapping(std::shared_ptr<rma::PersistentMapping> mapping) = 0;
  virtual void remove_mapping(const rma::PersistentMapping& mapping) = 0;

  // Whole pages, zeroed, or null. Any memory will do where the engine is in this process.
  virtual std::byte* allocate(std::size_t size);
  virtual void free(Bytes memory);
};

}  // namespace tagwire::backends
