// The memory that an endpoint shares with its polling core. With the control messages it is the daemon's
// client protocol, which docs/client-protocol.md describes. Nothing here may move or change its number.
#pragma once

#include <tagwire/buffers.hpp>

#include "engine/ipc/ring.hpp"
#include "engine/ops/arguments.hpp"
#include "engine/ops/bounce.hpp"

namespace tagwire::ipc {

enum class Verb : std::uint8_t {
  // Each of these ends in a completion.
  send = 1,
  receive,
  receive_many,
  receive_claimed,
  expose,
  open_region,
  write,
  read,
  atomic,
  commit,
  finish,

  bounce_done = 32,

  // Each of these gets an `Answer`, and the client asks one at a time.
  sync = 64,
  cancel,
  peek,
  claim,
  discard,
  public_key,
  path,
  counters,
  close,
  abandon,  // cancels everything, and closes
};

// Of `Work::flags`.
inline constexpr std::uint8_t kFence = 1;
inline constexpr std::uint8_t kMore = 2;
inline constexpr std::uint8_t kWait = 4;       // of a send: it is patient
inline constexpr std::uint8_t kNotice = 8;     // of a region: it reports all
inline constexpr std::uint8_t kHasValue = 16;  // an immediate or a timeout; for an errand, success
inline constexpr std::uint8_t kNoTag = 32;     // an untagged message, or RMA on a region
inline constexpr std::uint8_t kSingleUse = 64;
inline constexpr std::uint8_t kList = 128;  // the payload is a list of `Range`, in place of `buffer`

struct alignas(64) Work {
  Verb verb{};
  std::uint8_t flags = 0;
  Level level{};
  std::uint8_t detail = 0;    // two nibbles: access and backing, or an atomic's operation and type
  std::uint16_t payload = 0;  // bytes, in the cells that follow
  std::uint16_t port = 0;
  std::uint32_t ip = 0;
  std::uint32_t slot = 0;  // the client's number for the operation
  std::uint64_t identity = 0;
  std::uint64_t name = 0;    // a tag, a key, a claimed message or a ticket
  std::uint64_t offset = 0;  // or the ignored bits, or the length of a copied buffer
  std::uint64_t value = 0;   // the immediate, timeout, code or `min_free`
  Range buffer;              // in the client's shared memory

  [[nodiscard]] bool has(std::uint8_t flag) const { return (flags & flag) != 0; }
  [[nodiscard]] Peer peer() const { return Peer({ip, port}, identity); }
};

inline constexpr std::size_t kMaxPayload = kMaxSegments * sizeof(Range);
constexpr std::uint32_t cells_for(std::size_t payload) {
  return static_cast<std::uint32_t>((payload + sizeof(Work) - 1) / sizeof(Work));
}

struct alignas(64) Done {
  std::uint32_t slot;
  std::uint32_t code;
  Kind kind;
  Status status;
  Effect effect;
  Access access;
  std::uint32_t ip;
  std::uint32_t port;
  bool has_immediate;
  std::uint64_t identity;
  Tag tag;
  std::uint64_t length;
  std::uint64_t offset;
  std::uint64_t immediate;

  void set(const Completion& done) {
    slot = static_cast<std::uint32_t>(done.context);
    code = done.code;
    kind = done.kind;
    status = done.status;
    effect = done.effect;
    access = done.access;
    has_immediate = done.immediate.has_value();
    ip = done.peer.address().ip;
    port = done.peer.address().port;
    identity = done.peer.identity();
    tag = done.tag;
    length = done.length;
    offset = done.offset;
    immediate = done.immediate.value_or(0);
  }
  [[nodiscard]] Completion completion(std::uint64_t context) const {
    return {context,
            kind,
            status,
            effect,
            access,
            code,
            Peer({ip, static_cast<std::uint16_t>(port)}, identity),
            tag,
            length,
            offset,
            has_immediate ? std::optional(immediate) : std::nullopt};
  }
};

struct alignas(64) BounceRequest {
  ops::BounceOp action;
  rma::AtomicOp op;
  rma::NumberType type;
  std::uint32_t slot;
  std::uint32_t position;  // of the work that posted the buffer, since the slot may have a newer one
  std::uint64_t ticket;
  Range range;
  alignas(64) ops::Arguments arguments;
};

struct Answer {
  bool yes;
  Done message;  // with its handle as the `offset`
  PublicKey public_key;
  std::uint64_t mtu;
  std::int64_t round_trip_ns;
  std::uint64_t window;
  std::array<char, 4096> text;  // lines of a name, a space and a number, up to a zero byte
};

using WorkRing = Ring<Work, 1024>;
using DoneRing = Ring<Done, 1024>;
using BounceRing = Ring<BounceRequest, 128>;

// A side that is about to sleep sets its word. The other clears it, and rings the bell that goes with it.
struct Layout {
  Word core_asleep;
  Word completions_wanted;
  Word service_wanted;  // an errand or an answer
  Word backlog;         // completions wait for room
  Word answered;        // one more than the position of the last question
  WorkRing work;
  DoneRing done;
  BounceRing bounces;
  Answer answer;
};

static_assert(sizeof(Work) == 64 && sizeof(Done) == 64 && sizeof(BounceRequest) == 320 &&
              sizeof(Layout) == 177792);

// The memory that buffers must lie in.
struct Window {
  std::uintptr_t base = 0;
  std::uint64_t size = ~std::uint64_t{0};

  [[nodiscard]] bool holds(Range range) const {
    return range.offset <= size && range.length <= size - range.offset;
  }
  [[nodiscard]] bool reaches(ConstBytes bytes) const { return holds(range_of(bytes)); }
  [[nodiscard]] Bytes bytes(Range range) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return {reinterpret_cast<std::byte*>(base + range.offset), range.length};
  }
  [[nodiscard]] Range range_of(ConstBytes bytes) const {
    return {bytes.empty() ? 0 : reinterpret_cast<std::uintptr_t>(bytes.data()) - base, bytes.size()};
  }
};

}  // namespace tagwire::ipc
