#pragma once

#include <tagwire/tagwire.hpp>

#include "engine/ops/bounce.hpp"
#include "engine/ops/calls.hpp"
#include "engine/ops/channel.hpp"
#include "engine/ops/completion_queue.hpp"
#include "engine/ops/flushes.hpp"
#include "engine/ops/reassembly.hpp"
#include "engine/transport/transport.hpp"

namespace tagwire::ops {

using transport::Verdict;

// Every bound on an endpoint's memory. docs/api.md lists them.
struct Limits {
  static constexpr std::uint32_t kMaxRequests = 16384;  // sends from one peer, and as many RMA operations
  static constexpr std::uint32_t kMaxWaiting = 1024;    // operations from one peer that wait for a target
  static constexpr std::uint32_t kMaxEager = 64 << 10;  // a longer message sends only its header

  // A call that comes through a queue has been accepted already, and cannot be told to try again. Its
  // program keeps within `max_operations`, so room for that many is set aside from what the engine takes
  // itself.
  Limits(const EndpointOptions& options, bool behind_queue)
      : queued(behind_queue),
        unasked(options.max_operations),
        operations(unasked * (queued ? 2 : 1)),
        copies(std::min(unasked, kMaxScratch)),
        peers(options.max_peers),
        unexpected_bytes(options.unexpected_bytes),
        inbound(std::max<std::size_t>(options.max_operations, std::size_t{4} * kMaxRequests)),
        wait_timeout(options.wait_timeout) {}

  [[nodiscard]] std::size_t frames() const { return 4 * inbound; }
  [[nodiscard]] std::size_t early_bytes() const { return 128 * inbound; }

  bool queued;
  std::size_t unasked;  // with this many completions reserved, none is made that no call asked for
  std::size_t operations;
  std::size_t copies;  // the same for scratch records, and `reusable` copies
  std::size_t peers;
  std::size_t unexpected_bytes;
  std::size_t inbound;  // headers held for all peers, and as many RMA operations served
  Duration wait_timeout;
};

// An operation's handle says in its top bits which part of the engine has it.
enum class Holder : std::uint8_t { initiator = 1, inbox = 2, targets = 3, accesses = 4 };
inline constexpr unsigned kHolderShift = base::Pool<int>::kHandleBits;
constexpr std::uint64_t make_handle(Holder holder, std::uint64_t slot) {
  return (static_cast<std::uint64_t>(holder) << kHolderShift) | slot;
}
constexpr Holder holder_of(std::uint64_t handle) { return static_cast<Holder>(handle >> kHolderShift); }
constexpr std::uint64_t slot_of(std::uint64_t handle) {
  return handle & ((std::uint64_t{1} << kHolderShift) - 1);
}

// Whether a frame's payload lies within a transfer of `length` bytes.
inline bool within(const wire::Frame& frame, std::uint64_t length) {
  return frame.value <= length && frame.payload.size() <= length - frame.value;
}

// What the parts of the operations layer share: the channels, the pools and the completion queue.
class Context {
 public:
  Context(const Limits& endpoint_limits, const crypto::Entropy& entropy,
          const rma::PersistentMappings* mappings, transport::Transport& transport,
          base::Stats& endpoint_stats, base::Instruments& shared_instruments);

  [[nodiscard]] Time now() const { return transport_.now(); }
  [[nodiscard]] Channel* find(Address address) const { return by_address_.find(pack(address)); }

  // The channel for an operation on `peer`, which starts connecting if it is new. Null if there is no room.
  Channel* reach(const Peer& peer) {
    Channel* channel = find(peer.address());
    return channel != nullptr ? channel : connect(peer.address());
  }

  [[nodiscard]] bool has_room_unasked() const { return completions.reserved() < limits.unasked; }

  [[nodiscard]] bool durable(const Memory& memory, Backing backing) const {
    return backing == Backing::direct ? flushes.durable(memory) : backing == Backing::durable_copy;
  }
  // `bounce` has the ticket and the range in either case.
  void flush(Flushing& flushing, const Memory& memory, Backing backing, const BounceRequest& bounce);

  // Makes `member` end with the channel, and watches the peer for as long as it lasts.
  void adopt(Channel& channel, Members& list, ChannelMember& member) {
    member.channel = &channel;
    list.push_back(member);
    if (channel.session != nullptr) transport_.watch(*channel.session);
  }

  // As `adopt`, for the caller's operation on `peer`. False if the channel has reached somebody else.
  [[nodiscard]] bool join(Channel& channel, Members& list, ChannelMember& member, const Peer& peer);

  [[nodiscard]] bool reconnect(const Channel& channel) { return transport_.connect(channel.address); }
  Channel* create(Address address);
  void destroy(Channel& channel);

  void send(Channel& channel, Outbound& outbound) {
    channel.outbox.push(outbound);
    if (channel.session != nullptr) transport_.wake(*channel.session, transport::Session::Urge::now);
  }

  // A channel that cannot go on for lack of memory is closed as soon as nothing is working on it.
  void starve(Channel& channel) {
    if (!listed<Channel>(channel)) starved.push_back(channel);
  }

  // Never fails: without room for the note, the channel starves.
  void note(Channel& channel, wire::FrameType type, std::uint64_t id, std::uint64_t value);
  void result(Channel& channel, std::uint64_t id, wire::Code code) {
    note(channel, wire::FrameType::result, id, wire::Outcome{.code = code}.pack());
  }

  template <class Visit>
  void for_each_channel(Visit visit) {
    channels_.for_each(visit);
  }

  const Limits limits;
  const std::uint64_t hash_seed;
  base::Stats& stats;
  base::Instruments& instruments;
  CompletionQueue completions;
  ScratchPool scratch;
  FramePool frames;
  Flushes flushes;
  BounceQueue bounces;
  List<Channel, Channel> starved;

 private:
  Channel* connect(Address address);

  transport::Transport& transport_;
  Reassembly::RunPool runs_;
  base::CachedIndex<Channel, transport::ByAddress> by_address_;
  base::Pool<Channel> channels_;
  std::uint64_t last_serial_ = 0;
};

}  // namespace tagwire::ops
