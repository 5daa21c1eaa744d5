// The limits and the shared state of one endpoint's operations.
#pragma once

#include <tagwire/tagwire.hpp>

#include "engine/ops/channel.hpp"
#include "engine/ops/check.hpp"
#include "engine/ops/completion_queue.hpp"
#include "engine/ops/flushes.hpp"
#include "engine/ops/former_keys.hpp"
#include "engine/ops/reassembly.hpp"
#include "engine/ops/throttle.hpp"
#include "engine/transport/transport.hpp"
#include "matching/pattern.hpp"

namespace tagwire::ops {

using transport::Verdict;

class Handover;

// Every bound on an endpoint's memory. docs/api.md lists those that users meet.
struct Limits {
  static constexpr std::uint32_t kMaxRequests = 16384;  // sends from one peer, and as many RMA operations
  static constexpr std::uint32_t kMaxWaiting = 1024;    // operations from one peer that wait for a target
  static constexpr std::uint32_t kMaxEager = 64 << 10;  // a longer message sends only its header

  // One for each session that the transport can hold, and one for each attempt.
  [[nodiscard]] std::size_t channels() const { return 4 * peers; }
  // For all that the budget pays for, the headers, and one for each receive.
  [[nodiscard]] std::size_t messages() const {
    return (unexpected_bytes / wire::kMessageCharge) + inbound + operations;
  }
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
  channel,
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

inline Channel& channel_of(const transport::Session& session) {
  return static_cast<Channel&>(*session.attachment);
}
// Null if the peer has none.
inline Channel* channel_of(const transport::PeerEntry& peer) {
  return static_cast<Channel*>(peer.attachment);
}
inline matching::Source source_of(const transport::PeerEntry* peer) {
  return matching::Source{reinterpret_cast<std::uintptr_t>(peer)};
}

// Why the peer of this session is not the one that a caller has named, or `ok`. Either may be 0 for any.
inline Status mismatch(const transport::Session& session, std::uint64_t key, std::uint64_t identity) {
  if (key != 0 && key != session.remote().key_hash) return Status::wrong_peer;
  return identity == 0 || identity == session.remote().identity ? Status::ok : Status::peer_restarted;
}

// What the parts of the operations layer share: the channels, the pools and the completion queue.
class Context {
 public:
  Context(const Limits& endpoint_limits, const crypto::Entropy& entropy,
          const rma::PersistentMappings* mappings, transport::Transport& transport,
          transport::PeerTable& table, base::Stats& endpoint_stats, base::Instruments& shared_instruments);

  [[nodiscard]] Time now() const { return transport_.now(); }

  // These take the peer that a request names.
  [[nodiscard]] transport::PeerEntry* find_peer(const WorkRequest& request) const {
    return base::is_ipv4(request.work.ip) ? peers.find(request.work.peer().address())
                                          : peers.find(dial_of(request));
  }
  // Null if there is no room.
  transport::PeerHandle hold_peer(const WorkRequest& request) {
    transport::PeerEntry* const known = peers.find(request.work.peer().address());
    return known != nullptr ? known : hold_other(request);
  }
  // The hash of the key that it asks for, or 0 for any.
  [[nodiscard]] std::uint64_t key_of(const WorkRequest& request) const {
    return base::is_ipv4(request.work.ip) ? 0 : hash_key(request);
  }
  // Its channel, which starts connecting if it is new. Null if there is no room.
  Channel* reach(const WorkRequest& request) {
    const transport::PeerEntry* const known = peers.find(request.work.peer().address());
    return known != nullptr && known->attachment != nullptr ? channel_of(*known) : reach_other(request);
  }

  // For a completion whose peer may be one that the caller has not named.
  [[gnu::always_inline]] void complete(tw_completion completion) {
    if (base::has_handle(completion.peer.address)) [[unlikely]]
      completion.peer.address = peers.introduce(completion.peer.address);
    completions.push_c(completion);
  }
  [[nodiscard]] bool has_room_unasked() const { return completions.reserved() < limits.unasked; }

  [[nodiscard]] bool durable(const Memory& memory) const {
    return memory.backed() ? memory.reach() == Reach::backed_and_durable : flushes.durable(memory);
  }
  // Writes to a caller's buffers.
  void put(const Memory& memory, std::uint64_t offset, ConstBytes bytes) const {
    if (memory.backed()) [[unlikely]]
      return backing->write(memory, offset, bytes);
    memory.scatter(offset, bytes);
  }
  // Starts to make `job.range` of the memory persistent.
  void flush(Flushing& flushing, const Memory& memory, const Backing::Job& job);

  // Makes `member` end with the channel, and watches the peer for as long as it lasts.
  void adopt(Channel& channel, Members& list, ChannelMember& member) {
    member.channel = &channel;
    list.push_back(member);
    if (channel.session != nullptr) transport_.watch(*channel.session);
  }

  // As `adopt`, for the caller's operation. It must fail with the result, unless that is `ok`.
  [[nodiscard]] Status join(Channel& channel, Members& list, ChannelMember& member,
                            const WorkRequest& request);

  [[nodiscard]] bool reconnect(const Channel& channel) {
    channel.entry->resumes = channel.continuity.suspended;
    return transport_.connect(*channel.entry);
  }
  Channel* create(transport::PeerEntry& peer);
  [[nodiscard]] Channel* channel_in(std::uint64_t slot) const { return channels_.find(slot); }
  void destroy(Channel& channel);

  void send(Channel& channel, Outbound& outbound) {
    channel.outbox.push(outbound);
    wake(channel);
  }
  void wake(const Channel& channel, transport::Session::Urge urge = transport::Session::Urge::now) {
    if (channel.session != nullptr) transport_.wake(*channel.session, urge);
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
  // For a note that says that bytes are in place in that memory. It waits until they are.
  void note_placed(Channel& channel, const Memory& memory, wire::FrameType type, std::uint64_t id,
                   std::uint64_t value = wire::Outcome{.code = wire::Code::ok}.pack()) {
    if (memory.backed()) [[unlikely]]
      return hold_note(channel, type, id, value);
    note(channel, type, id, value);
  }
  void hold_note(Channel& channel, wire::FrameType type, std::uint64_t id, std::uint64_t value);

  template <class Visit>
  void for_each_channel(Visit visit) {
    channels_.for_each(visit);
  }

  const Limits limits;
  const std::uint64_t hash_seed;
  base::Stats& stats;
  base::Instruments& instruments;
  transport::PeerTable& peers;
  CompletionQueue completions;
  ScratchPool scratch;
  FramePool frames;
  Flushes flushes;
  FormerKeys former_keys;
  Backing* backing = nullptr;  // needed only for backed memory
  Throttle throttle;
  List<Channel, Channel> starved;
  Time due = kNever;
  std::uint64_t last_serial = 0;  // of a channel

 private:
  static AddressPair dial_of(const WorkRequest& request);
  transport::PeerHandle hold_other(const WorkRequest& request);
  [[nodiscard]] std::uint64_t hash_key(const WorkRequest& request) const;
  Channel* reach_other(const WorkRequest& request);
  Status check_peer(const Channel& channel, ChannelMember& member, const WorkRequest& request);

  transport::Transport& transport_;
  Reassembly::RunPool runs_;
  base::Pool<Channel> channels_;
};

}  // namespace tagwire::ops
