// The one interface to buffers that the engine cannot touch itself.
#pragma once

#include <tagwire/atomic.hpp>

#include "engine/ops/memory.hpp"

namespace tagwire::ops {

class Outbox;
struct Outbound;

// How far a backing has got through what was asked of it. Marks only rise, and start above 0.
using Mark = std::uint64_t;
inline constexpr Mark kNoMark = ~Mark{0};  // it is never reached

// It is the source or the sink of every transfer whose memory is `backed`. It does what it is asked in order,
// and before the caller sees any later completion. What tells a peer that bytes are in place, and what lifts
// a fence, waits until it has. So everybody sees what they would if the engine had touched the memory itself.
//
// It answers each ticket through the engine's `handle_settled`, `handle_answer` or `handle_timeout`.
class Backing {
 public:
  struct Job {
    enum class Action : std::uint8_t { atomic, flush };

    Action action{};
    std::uint64_t context = 0;  // of the operation that has the buffer
    Range range;
    std::uint64_t ticket = 0;
    // Of an atomic. The operands are valid only during the call.
    AtomicOp op{};
    NumberType type{};
    ConstBytes operands{};
  };

  virtual void write(const Memory& sink, std::uint64_t offset, ConstBytes bytes) = 0;

  // How many bytes of the transfer can be read from `offset` on. If that is less than `least` it is 0, and
  // the outbox's ticket is answered when it is worth asking again.
  virtual std::uint64_t readable(Outbox& outbox, Outbound& transfer, std::uint64_t offset,
                                 std::uint64_t least) = 0;
  // Where the engine can read a run of the source, until its next call. The run is at that offset of the
  // transfer, within the range that was last found readable.
  virtual ConstBytes view(ConstBytes run, std::uint64_t offset) = 0;

  // Answers once it has done all that was asked so far, and returns the mark for that. If it never will, that
  // is `kNoMark`, and it may have called `handle_timeout` already.
  virtual Mark settle(std::uint64_t ticket) = 0;
  // False if there is no room for it.
  virtual bool start(const Job& job) = 0;

 protected:
  ~Backing() = default;
};

}  // namespace tagwire::ops
