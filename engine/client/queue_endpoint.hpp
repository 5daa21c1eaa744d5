#pragma once

#include "engine/client/poster.hpp"
#include "engine/client/reaper.hpp"
#include "engine/crypto/secret.hpp"
#include "engine/host/stand_in.hpp"

namespace tagwire::client {

// An endpoint whose engine is on a polling core. A call is checked as far as that needs no state of the
// engine's, and becomes work on a queue. One that needs an answer waits for it.
class QueueEndpoint final : public host::EndpointHost {
 public:
  QueueEndpoint(std::shared_ptr<QueueNode> node, QueueNode::Lease lease, queues::Handles handles);
  ~QueueEndpoint() override;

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
  int descriptor() override;
  bool prepare_wait() override;
  void close() override;

 private:
  host::StandIn::Presence enter() { return host::StandIn::Presence(helper_.get()); }
  template <class Byte>
  Operation post(queues::Work work, std::uint64_t context, const BasicBuffers<Byte>& buffers, Use use,
                 ConstBytes payload = {});
  template <class Byte>
  Target arm(const BasicBuffers<Byte>& buffers, const TargetOptions& options);
  template <class Byte>
  Region open(const BasicBuffers<Byte>& buffers, const RegionOptions& options);
  template <class Byte>
  Operation open_to_peer(queues::Work work, const BasicBuffers<Byte>& buffers, const TargetOptions& options);
  template <class Byte>
  bool durable(const BasicBuffers<Byte>& buffers);
  bool start_helper(bool flushing);
  Duration turn_for_caller();
  const queues::Answer* ask(const queues::Work& question);
  std::size_t reap(std::span<Completion> completions);
  void ready_descriptor();

  std::shared_ptr<QueueNode> node_;
  // Before the lease, so that no copy is given to another while the engine may use it.
  Ledger ledger_;
  QueueNode::Lease lease_;
  Conduit conduit_;
  QueueNode::MediaView media_;
  Poster poster_;
  Reaper reaper_;
  ErrandRunner errands_;
  std::uint64_t next_tag_ = crypto::random_number(crypto::system_entropy);
  crypto::NameMaker keys_{crypto::system_entropy};
  bool closed_ = false;
  bool waits_by_request_ = false;
  bool watched_ = false;  // the caller has asked for the descriptor
  host::Backoff helper_backoff_{/*link_wakes=*/true};
  std::unique_ptr<host::StandIn>
      helper_;  // runs errands while the caller is away; last, so that it ends first
};

}  // namespace tagwire::client
