// The interface to lazy memory: a client's ordinary memory, which the daemon cannot reach.
//
// The engine never touches such memory. Where it would write, it hands the bytes to the memory's owner, and
// where it is about to read, it asks the owner for a copy. The owner does these things in the order they were
// asked for, and before it shows the program any later completion. What tells a peer that bytes are in place,
// and what lifts a fence, waits until the owner has caught up. So everybody sees what they would if the
// engine had touched the memory itself.
#pragma once

#include <tagwire/atomic.hpp>

#include "engine/ops/memory.hpp"

namespace tagwire::ops {

struct MemoryRequest {
  enum class Action : std::uint8_t { atomic, flush };

  Action action{};
  std::uint64_t context = 0;  // of the operation that has the buffer
  Range range;
  std::uint64_t ticket = 0;  // for the answer
  // Of an atomic. The operands are valid only during the call.
  AtomicOp op{};
  NumberType type{};
  ConstBytes operands{};
};

// Each ticket is answered once, through `Engine::handle_memory`, or `handle_memory_timeout` if the owner has
// stopped. The calls that take a ticket return false if there is no room for it.
class MemoryOwner {
 public:
  // Writes to one run of lazy memory. An owner that is falling behind has the engine pause.
  virtual void store(Bytes run, ConstBytes bytes) = 0;

  // Starts to copy the lazy runs of a range to the read cache, and answers when they are there. The result is
  // their position in the cache. Without room it is nothing, and no answer comes.
  virtual std::optional<std::uint64_t> load(const Memory& memory, Range range, std::uint64_t ticket) = 0;
  // Nothing is ever freed in the cache: later loads simply overwrite the oldest.
  [[nodiscard]] virtual bool overwritten(std::uint64_t position) const = 0;
  // The bytes at a position, or null if they have not come yet.
  [[nodiscard]] virtual const std::byte* loaded(std::uint64_t position) const = 0;

  // Answers when the owner has done all that was asked of it so far.
  virtual bool sync(std::uint64_t ticket) = 0;
  virtual bool request(const MemoryRequest& request) = 0;

 protected:
  ~MemoryOwner() = default;
};

}  // namespace tagwire::ops
