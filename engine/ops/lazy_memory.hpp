// The interface to memory that is not ready until its owner has acted on it.
//
// The engine works on such a buffer as on any other, but asks the owner before it reads a range and after it
// has written one. The operation goes on when the answer comes through `Engine::handle_memory`. So a peer's
// completion means what it does for any other buffer.
//
// Peers' writes land at the start of a lazy target, and their reads are served from its end. An owner that
// allows both can thus keep them apart, by giving a buffer of twice the target's length.
#pragma once

#include <tagwire/atomic.hpp>

#include "engine/base/types.hpp"

namespace tagwire::ops {

struct MemoryRequest {
  enum class Action : std::uint8_t {
    load,    // make the range ready to be read
    store,   // take in the range, which has been written
    atomic,  // apply the atomic that `Engine::arguments_for` gives
    flush,   // make the range persistent; that of a read is stored first
  };

  Action action{};
  std::uint64_t context = 0;  // of the operation that has the buffer
  Range range;
  std::uint64_t ticket = 0;  // for the answer
};

// What `Engine::arguments_for` says of a request whose operation still runs. It is empty but for an atomic.
struct MemoryArguments {
  AtomicOp op{};
  NumberType type{};
  ConstBytes operands{};
};

class MemoryOwner {
 public:
  // The owner must act on requests in the order they came. False if it has no room for this one.
  virtual bool request(const MemoryRequest& request) = 0;

 protected:
  ~MemoryOwner() = default;
};

}  // namespace tagwire::ops
