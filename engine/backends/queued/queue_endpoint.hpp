#pragma once

#include "engine/backends/inline/progress_thread.hpp"
#include "engine/backends/queued/completion_reader.hpp"
#include "engine/backends/queued/work_submitter.hpp"
#include "engine/crypto/secret.hpp"

namespace tagwire::backends {

// An endpoint whose engine is on a polling core. A call is checked as far as that needs no state of the
// engine's, and becomes work on a queue. One that needs an answer waits for it.
class QueueEndpoint final : public EndpointBackend {
 public:
  QueueEndpoint(std::shared_ptr<QueueNode> node, QueueNode::Lease lease, ipc::Handles handles);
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
  ProgressThread::CallGuard enter() { return ProgressThread::CallGuard(helper_.get()); }
  template <class Byte>
  Operation post(ipc::Work work, std::uint64_t context, const BasicBuffers<Byte>& buffers, Use use,
                 ConstBytes payload = {});
  template <class Byte>
  Target arm(const BasicBuffers<Byte>& buffers, const TargetOptions& options);
  template <class Byte>
  Region open(const BasicBuffers<Byte>& buffers, const RegionOptions& options);
  template <class Byte>
  Operation open_to_peer(ipc::Work work, const BasicBuffers<Byte>& buffers, const TargetOptions& options);
  template <class Byte>
  bool durable(const BasicBuffers<Byte>& buffers);
  bool start_helper(bool flushing);
  Duration turn_for_caller();
  const ipc::Answer* ask(const ipc::Work& question);
  std::size_t reap(std::span<Completion> completions);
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
  std::uint64_t next_tag_ = crypto::random_number(crypto::system_entropy);
  crypto::NameMaker keys_{crypto::system_entropy};
  bool closed_ = false;
  bool waits_by_request_ = false;
  bool watched_ = false;  // the caller has asked for the descriptor
  os::Backoff helper_backoff_{/*link_wakes=*/true};
  std::unique_ptr<ProgressThread>
      helper_;  // runs errands while the caller is away; last, so that it ends first
};

}  // namespace tagwire::backends
