// The work descriptor: how every operation and question reaches the engine, in every mode.
//
// `Work` is also a cell of the daemon's work ring, so a change here needs a new `ipc::kClientProtocol`.
#pragma once

#include <array>

#include <tagwire/atomic.hpp>
#include <tagwire/buffers.hpp>

#include "engine/base/host.hpp"

namespace tagwire::base {

enum class Verb : std::uint8_t {
  // Operations, which end in a completion. `kVerbs` below has a row for each.
  send = TW_SEND,
  receive = TW_RECEIVE,
  receive_many = TW_RECEIVE_MANY,
  receive_claimed = TW_RECEIVE_CLAIMED,
  expose = TW_EXPOSE,
  open_region = TW_OPEN_REGION,
  write = TW_WRITE,
  read = TW_READ,
  atomic = TW_ATOMIC,
  commit = TW_COMMIT,
  finish = TW_FINISH,

  bounce_done = 32,  // a client's reply to a bounce request

  // Questions, which get an `Answer`.
  sync = 64,
  cancel,
  peek,
  claim,
  discard,
  public_key,
  own_key,
  path,
  counters,
  close,
  abandon,  // cancels everything, and closes
  alias,    // its host is an entry of `Aliases`
};

// How the engine gets at an operation's buffers.
enum class Reach : std::uint8_t {
  direct,
  backed,              // through its `ops::Backing`
  backed_and_durable,  // which can also make them persistent
};

struct Work {
  static constexpr std::uint8_t kFence = 1;
  static constexpr std::uint8_t kMore = 2;
  static constexpr std::uint8_t kWait = 4;       // of a send: it is patient
  static constexpr std::uint8_t kNotice = 8;     // of a region: it reports every operation
  static constexpr std::uint8_t kHasValue = 16;  // an immediate; of `bounce_done`, success
  static constexpr std::uint8_t kNoTag = 32;     // an untagged message, or RMA on a region
  static constexpr std::uint8_t kSingleUse = 64;
  static constexpr std::uint8_t kList = 128;  // the payload is a list of `Range`, in place of `buffer`

  Verb verb{};
  std::uint8_t flags = 0;
  Level level{};
  std::uint8_t access_bits = 0;
  AtomicOp atomic_op{};
  NumberType number_type{};
  std::uint16_t payload = 0;  // its length in bytes
  std::uint16_t port = 0;
  Reach reach{};
  std::uint32_t ip = 0;
  std::uint32_t slot = 0;  // on a ring, the client's number for the operation
  std::uint64_t identity = 0;
  std::uint64_t name = 0;    // a tag, a key, a claimed message, an operation's handle or a ticket
  std::uint64_t offset = 0;  // or the ignored tag bits, or a send's target; on a ring, its slot plus 1
  std::uint64_t value = 0;   // the immediate, code or `min_free`
  Range buffer;              // an address and a length; on a ring, an offset into the client's shared memory
  Duration timeout{};        // of a target or an initiator's operation, or 0 for none

  [[nodiscard]] bool has(std::uint8_t flag) const { return (flags & flag) != 0; }
  [[nodiscard]] Peer peer() const { return Peer({ip, port}, identity); }
  [[nodiscard]] Access access() const { return static_cast<Access>(access_bits); }
  [[nodiscard]] bool lets_peer_change() const {
    return (access_bits & (TW_ACCESS_WRITE | TW_ACCESS_ATOMIC)) != 0;
  }
};

inline constexpr std::size_t kMaxPayload = kMaxSegments * sizeof(Range);

// On a ring, a payload lies in the cells that follow its `Work`.
constexpr std::uint32_t cells_for(std::size_t payload) {
  return static_cast<std::uint32_t>((payload + sizeof(Work) - 1) / sizeof(Work));
}

// A descriptor with its payload: a scatter/gather list, or the arguments of an atomic or a commit.
struct WorkRequest {
  Work work;
  std::uint64_t context;
  // The daemon copies whole cells to it. It is left as it is beyond those.
  alignas(Range) std::array<std::byte, cells_for(kMaxPayload) * sizeof(Work)> room;

  // Of a peer that is no plain IPv4 address. It is left unset for others.
  std::array<std::byte, sizeof(Host)> host_bytes;

  [[nodiscard]] Host host() const { return std::bit_cast<Host>(host_bytes); }
  void set_host(const Host& host) { host_bytes = std::bit_cast<decltype(host_bytes)>(host); }
  [[nodiscard]] ConstBytes payload() const { return std::span(room).first(work.payload); }
  [[nodiscard]] std::span<Range> segments() {
    if (!work.has(Work::kList)) return {&work.buffer, 1};
    return {reinterpret_cast<Range*>(room.data()), work.payload / sizeof(Range)};
  }
  [[nodiscard]] std::span<const Range> segments() const { return const_cast<WorkRequest*>(this)->segments(); }
};

// A segment is an address and a length.
inline Range segment_of(const void* data, std::size_t size) {
  return {reinterpret_cast<std::uintptr_t>(data), size};
}
inline Bytes bytes_of(Range segment) {
  return {reinterpret_cast<std::byte*>(segment.offset), segment.length};  // NOLINT(performance-no-int-to-ptr)
}

// What a verb does, as far as code outside the protocol needs to know.
struct VerbTraits {
  enum class Role : std::uint8_t { initiates, receives, opens };
  enum class Data : std::uint8_t { none, source, sink, open };

  Role role;
  Data data;
  Kind last_kind;  // of its last completion
  bool takes_list;
  tw_level default_level;  // `TW_LEVEL_DEFAULT` if the caller has no choice
  std::uint32_t flags;     // those of the C API that it takes
};

inline constexpr auto kVerbs = [] {
  using enum VerbTraits::Role;
  using enum VerbTraits::Data;
  constexpr std::uint32_t kRma = TW_FENCE | TW_MORE | TW_WAIT | TW_IMMEDIATE | TW_REGION;
  return std::to_array<VerbTraits>({
      {initiates, source, Kind::send, true, TW_LEVEL_RECEIVED,
       TW_FENCE | TW_PATIENT | TW_IMMEDIATE | TW_UNTAGGED},
      {receives, sink, Kind::receive, true, TW_LEVEL_DEFAULT, TW_UNTAGGED},
      {receives, sink, Kind::release, false, TW_LEVEL_DEFAULT, TW_UNTAGGED},
      {receives, sink, Kind::receive, true, TW_LEVEL_DEFAULT, 0},
      {opens, open, Kind::target, true, TW_LEVEL_VISIBLE, TW_OWN_TAG},
      {opens, open, Kind::region, true, TW_LEVEL_DEFAULT, TW_OWN_TAG | TW_SINGLE_USE | TW_REPORT},
      {initiates, source, Kind::write, true, TW_LEVEL_VISIBLE, kRma | TW_NOTICE},
      {initiates, sink, Kind::read, true, TW_LEVEL_VISIBLE, kRma},
      {initiates, sink, Kind::atomic, false, TW_LEVEL_VISIBLE, kRma},
      {initiates, none, Kind::commit, false, TW_LEVEL_DEFAULT, TW_FENCE},
      {initiates, none, Kind::finish, false, TW_LEVEL_DEFAULT, TW_FENCE | TW_WAIT},
  });
}();

constexpr bool is_operation(std::uint32_t verb) { return verb - 1 < kVerbs.size(); }
constexpr const VerbTraits& traits_of(Verb operation) {
  return kVerbs[static_cast<std::size_t>(operation) - 1];
}

// So that the rare verbs cost the common ones no saving of registers.
template <class Use>
[[gnu::noinline]] auto out_of_line(Use use, Verb verb) {
  return use(verb);
}

// Calls `use(verb)`. Where that is inlined, each common verb gets a copy in which the verb is a constant.
template <class Use>
[[gnu::always_inline]] inline auto specialised(Verb verb, Use use) {
  switch (verb) {
    case Verb::send: return use(Verb::send);
    case Verb::receive: return use(Verb::receive);
    case Verb::expose: return use(Verb::expose);
    case Verb::write: return use(Verb::write);
    case Verb::read: return use(Verb::read);
    default: return out_of_line(use, verb);
  }
}

}  // namespace tagwire::base
