// The memory that an endpoint shares with its polling core. With the control messages it is the daemon's
// client protocol, which docs/client-protocol.md describes. A change here needs a new `kClientProtocol`.
#pragma once

#include <tagwire/atomic.hpp>

#include "engine/base/answer.hpp"
#include "engine/base/work.hpp"
#include "engine/ipc/ring.hpp"

namespace tagwire::ipc {

using base::Answer;
using base::cells_for;
using base::Done;
using base::Verb;
using base::Work;

enum class BounceOp : std::uint8_t { atomic, flush };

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

// The start of an endpoint's file. For a client in another process, the file goes on with the room for short
// copies, the read cache, and the chunks of the copy log. engine/ipc/copy_log.hpp describes the last two.
struct Layout {
  enum Presence : std::uint8_t {
    present,
    leaving,   // the client serves the copy log no more
    given_up,  // it has taken the daemon for lost, so no more of its work may start
  };

  // A side that is about to sleep sets its word. The other clears it, and rings the bell that goes with it.
  Word core_asleep;
  Word completions_wanted;
  Word service_wanted;  // the copy log or an answer

  Word no_barrier;  // the core cannot impose barriers, so the client needs one to read `core_asleep`

  Word backlog;   // completions wait for room
  Word answered;  // one more than the position of the last question
  Word presence;
  Word fenced;        // a fence may hold some of the work that has been taken
  LongWord log_tail;  // both count records
  LongWord log_head;
  LongWord copied;  // bytes that the client has copied as it posted them, for the metrics
  WorkRing work;
  DoneRing done;
  Answer answer;
  alignas(64) std::array<std::byte, 16> first_record;
  // The hosts that go beside the cells at the same positions, as base/host.hpp describes.
  alignas(64) std::array<base::Host, WorkRing::kCells> work_hosts;
  std::array<base::Host, DoneRing::kCells> done_hosts;
};
// A reminder of the version, for whoever changes one of these.
static_assert(sizeof(Work) == 80 && sizeof(Done) == 64 && sizeof(BounceRequest) == 320);

inline constexpr Range kShortCopies{(sizeof(Layout) + 4095) / 4096 * 4096, 16 << 20};
inline constexpr Range kReadCache{kShortCopies.offset + kShortCopies.length, 4 << 20};
inline constexpr std::size_t kLogOffset = kReadCache.offset + kReadCache.length;

// On a ring, a buffer's offset has the number of an area of shared memory in its high bits, and the place in
// that area in its low ones. With `kLazy` it is an address in the client instead, which only the client can
// reach.
inline constexpr std::uint64_t kLazy = std::uint64_t{1} << 63;
inline bool is_lazy(ConstBytes run) { return (reinterpret_cast<std::uintptr_t>(run.data()) & kLazy) != 0; }
inline constexpr unsigned kAreaShift = 44;
inline constexpr std::uint64_t kMaxAreas = 256;
inline constexpr std::uint64_t kShortCopiesArea = kMaxAreas;  // the endpoint's own

// A run of memory in this process.
struct Window {
  std::uintptr_t base = 0;
  std::uint64_t size = 0;

  static Window of(ConstBytes bytes) {
    return {reinterpret_cast<std::uintptr_t>(bytes.data()), bytes.size()};
  }
  [[nodiscard]] bool holds(Range range) const {
    return range.offset <= size && range.length <= size - range.offset;
  }
  // This takes a segment by its address.
  [[nodiscard]] bool reaches(Range segment) const { return holds({segment.offset - base, segment.length}); }
};

}  // namespace tagwire::ipc
