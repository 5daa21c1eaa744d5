// The limits and the shared state of one endpoint's operations.
#pragma once

#include <tagwire/tagwire.hpp>

#include "engine/ops/channel.hpp"
#include "engine/ops/check.hpp"
#include "engine/ops/completion_queue.hpp"
#include "engine/ops/flushes.hpp"
#include "engine/ops/lazy_memory.hpp"
#include "engine/ops/reassembly.hpp"
#include "engine/ops/throttle.hpp"
#include "engine/transport/transport.hpp"

namespace tagwire::ops {

using transport::Verdict;

// Every bound on an endpoint's memory. docs/api.md lists them.
struct Limits {
  static constexpr std::uint32_t kMaxRequests = 16384;  // sends from one peer, and as many RMA operations
  static constexpr std::uint32_t kMaxWaiting = 1024;    // operations from one peer that wait for a target
  static constexpr std::uint32_t kMaxEager = 64 << 10;  // a longer message sends only its header

  [[nodiscard]] std::size_t frames() const { return 4 * inbound; }
  [[nodiscard]] std::size_t early_bytes() const { return 128 * inbound; }

  std::size_t operations;  // completions that may be reserved
  std::size_t unasked;     // with this many reserved, the engine makes none that no call has asked for
  std::size_t scratch;     // records for lists, arguments and `reusable` copies
  std::size_t copies;      // with this many in use, the engine makes no `reusable` copy
  bool waits_for_window;   // a request that the peer has no room for waits, and does not get `try_again`
  std::size_t peers;
  std::size_t unexpected_bytes;
  std::size_t inbound;  // headers held for all peers, and as many RMA operations served
  Duration wait_timeout;
  Duration peer_timeout;
};

// An operation's handle, or a ticket, says in its top bits which part of the engine has it.
enum class Holder : std::uint8_t {
  initiator = 1,
  inbox,
  targets,
  accesses,
  // These three name a channel that waits for the owner of lazy memory.
  read_ahead,
  held_note,
  fence,
};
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
  // Channels and the matcher know a peer by its address without a key.
  [[nodiscard]] Address plain(Address address) const {
    return base::HostTable::is_keyed(address.ip) ? without_key(address) : address;
  }
  // The hash of the key that an address asks for, or 0 if it asks for none.
  [[nodiscard]] std::uint64_t key_hash_of(Address address) const;
  // Why the peer of this session is not the one that a caller has named, or `ok`.
  [[nodiscard]] Status mismatch(const Channel& channel, std::uint32_t host, std::uint64_t identity) const;

  // The channel for an operation on `peer`, which starts connecting if it is new. Null if there is no room.
  Channel* reach(const Peer& peer) {
    Channel* channel = find(peer.address());
    return channel != nullptr ? channel : reach_other(peer.address());
  }

  [[nodiscard]] bool has_room_unasked() const { return completions.reserved() < limits.unasked; }

  [[nodiscard]] bool durable(const Memory& memory, Flusher flusher) const {
    return flusher != Flusher::engine || flushes.durable(memory);
  }
  // Writes to a caller's buffers, or has their owner do it.
  void put(const Memory& memory, std::uint64_t offset, ConstBytes bytes) const {
    if (memory.lazy()) [[unlikely]]
      return store(memory, offset, bytes);
    memory.scatter(offset, bytes);
  }
  // Has the channel told when the owner of lazy memory has caught up.
  void sync(Channel& channel, Holder waiter);
  // Starts to make `request.range` of the memory persistent.
  void flush(Flushing& flushing, const Memory& memory, Flusher flusher, const MemoryRequest& request);

  // Makes `member` end with the channel, and watches the peer for as long as it lasts.
  void adopt(Channel& channel, Members& list, ChannelMember& member) {
    member.channel = &channel;
    list.push_back(member);
    if (channel.session != nullptr) transport_.watch(*channel.session);
  }

  // As `adopt`, for the caller's operation on `peer`. It must fail with the result, unless that is `ok`.
  [[nodiscard]] Status join(Channel& channel, Members& list, ChannelMember& member, const Peer& peer);

  [[nodiscard]] bool reconnect(const Channel& channel) { return transport_.connect(channel.address); }
  Channel* create(Address address);
  [[nodiscard]] Channel* channel_in(std::uint64_t slot) const { return channels_.find(slot); }
  void destroy(Channel& channel);

  void send(Channel& channel, Outbound& outbound) {
    channel.outbox.push(outbound);
    wake(channel);
  }
  void wake(const Channel& channel) {
    if (channel.session != nullptr) transport_.wake(*channel.session, transport::Session::Urge::now);
  }
  // Has `Operations::run_timers` called by then.
  void wake_by(Time time) { due = std::min(due, time); }

  // A channel that cannot go on for lack of memory is closed as soon as nothing is working on it.
  void starve(Channel& channel) {
    if (!listed<Channel>(channel)) starved.push_back(channel);
    wake_by(now());
  }

  // Never fails: without room for the note, the channel starves.
  void note(Channel& channel, wire::FrameType type, std::uint64_t id, std::uint64_t value);
  void result(Channel& channel, std::uint64_t id, wire::Code code) {
    note(channel, wire::FrameType::result, id, wire::Outcome{.code = code}.pack());
  }
  // For a note that says that bytes are in place. If they went to lazy memory, it waits until they are.
  void note_placed(Channel& channel, bool lazy, wire::FrameType type, std::uint64_t id, std::uint64_t value) {
    if (lazy) [[unlikely]]
      return hold_note(channel, type, id, value);
    note(channel, type, id, value);
  }
  void result_placed(Channel& channel, bool lazy, std::uint64_t id) {
    note_placed(channel, lazy, wire::FrameType::result, id, wire::Outcome{.code = wire::Code::ok}.pack());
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
  MemoryOwner* memory_owner = nullptr;  // needed only for lazy memory
  Throttle throttle;
  List<Channel, Channel> starved;
  Time due = kNever;

 private:
  Channel* reach_other(Address address);
  [[nodiscard]] Address without_key(Address address) const;
  Status check_peer(const Channel& channel, const ChannelMember& member);
  void store(const Memory& memory, std::uint64_t offset, ConstBytes bytes) const;
  void hold_note(Channel& channel, wire::FrameType type, std::uint64_t id, std::uint64_t value);

  transport::Transport& transport_;
  Reassembly::RunPool runs_;
  base::CachedIndex<Channel, transport::ByAddress> by_address_;
  base::Pool<Channel> channels_;
  std::uint64_t last_serial_ = 0;
};

}  // namespace tagwire::ops
