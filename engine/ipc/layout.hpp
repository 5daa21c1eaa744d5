// The memory that an endpoint shares with its polling core. With the control messages it is the daemon's
// client protocol, which docs/client-protocol.md describes. Nothing here may move or change its number.
#pragma once

#include <tagwire/atomic.hpp>

#include "engine/base/answer.hpp"
#include "engine/base/work.hpp"
#include "engine/ipc/ring.hpp"

namespace tagwire::ipc {

using base::Answer;
using base::Done;
using base::Verb;
using base::Work;

// A payload lies in the cells that follow its `Work`.
constexpr std::uint32_t cells_for(std::size_t payload) {
  return static_cast<std::uint32_t>((payload + sizeof(Work) - 1) / sizeof(Work));
}

enum class BounceOp : std::uint8_t {
  load,    // from the client's buffer to its bounce buffer
  store,   // the other way
  atomic,  // on the client's buffer
  flush,   // the client's buffer; that of a read is stored first
};

// The daemon asks a client to do something with memory that only the client can reach.
struct alignas(64) BounceRequest {
  BounceOp action;
  AtomicOp op;
  NumberType type;
  std::uint32_t slot;
  std::uint32_t position;  // of the work that posted the buffer, since the slot may have a newer one
  std::uint64_t ticket;
  Range range;
  alignas(64) std::array<std::byte, 2 * kMaxAtomicBytes> arguments;
};

using WorkRing = Ring<Work, 1024>;
using DoneRing = Ring<Done, 1024>;
using BounceRing = Ring<BounceRequest, 128>;

// A side that is about to sleep sets its word. The other clears it, and rings the bell that goes with it.
struct Layout {
  Word core_asleep;
  Word completions_wanted;
  Word service_wanted;  // a bounce request or an answer
  Word backlog;         // completions wait for room
  Word answered;        // one more than the position of the last question
  WorkRing work;
  DoneRing done;
  BounceRing bounces;
  Answer answer;
};

static_assert(sizeof(Work) == 64 && sizeof(Done) == 64 && sizeof(BounceRequest) == 320 &&
              sizeof(Layout) == 177792);

// The memory that the engine can reach. On a ring, a buffer is an offset into it.
struct Window {
  std::uintptr_t base = 0;
  std::uint64_t size = ~std::uint64_t{0};

  [[nodiscard]] bool holds(Range range) const {
    return range.offset <= size && range.length <= size - range.offset;
  }
  [[nodiscard]] Bytes bytes(Range range) const { return base::bytes_of({base + range.offset, range.length}); }
  // These take a segment by its address. An empty one is in every window.
  [[nodiscard]] Range range_of(Range segment) const {
    return {segment.length == 0 ? 0 : segment.offset - base, segment.length};
  }
  [[nodiscard]] bool reaches(Range segment) const { return holds(range_of(segment)); }
};

}  // namespace tagwire::ipc
