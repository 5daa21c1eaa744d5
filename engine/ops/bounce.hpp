// Buffers that the engine cannot reach, because they are another process's own memory.
//
// The engine works on a shared copy. When a peer uses a target or a region, the engine sends the owner on an
// errand, and goes on once that is done. So the peer's completion means what it does for any other buffer.
#pragma once

#include "engine/base/pool.hpp"
#include "engine/base/types.hpp"
#include "rma/atomic.hpp"

namespace tagwire::ops {

// The numbers of these two are in the daemon's client protocol.
enum class Backing : std::uint8_t { direct, copy, durable_copy };
enum class BounceOp : std::uint8_t {
  load,    // from the owner's buffer to the copy
  store,   // the other way
  atomic,  // on the owner's buffer
  flush,   // the owner's buffer; a read's is stored first
};

// What a host adds to a call that it makes for a program behind queues.
struct Handed {
  std::optional<std::uint64_t> name{};  // the tag or key that the program has given out already
  Backing backing = Backing::direct;
  // Of the owner's buffer. Writes land at the start of its copy, and reads are served from the end. If there
  // can be both, the copy is twice as long, so that a load never undoes a write that is yet to be stored.
  std::uint64_t length = 0;
};

struct BounceRequest {
  BounceOp action{};
  std::uint64_t context = 0;  // of the operation that has the buffer
  Range range;
  std::uint64_t ticket = 0;
  // Of an atomic, and valid until the core's next call.
  rma::AtomicOp op{};
  rma::NumberType type{};
  ConstBytes arguments{};
};

// Errands that wait for the host to take them. The owner runs them in this order.
class BounceQueue {
 public:
  explicit BounceQueue(std::size_t capacity) : pool_(capacity) {}

  [[nodiscard]] bool add(const BounceRequest& bounce) {
    Queued* queued = pool_.create();
    if (queued == nullptr) return false;
    queued->bounce = bounce;
    queue_.push_back(*queued);
    return true;
  }

  [[nodiscard]] bool empty() const { return queue_.empty(); }
  BounceRequest pop() {
    const BounceRequest bounce = queue_.front().bounce;
    pool_.destroy(queue_.front());
    return bounce;
  }

 private:
  struct Queued : Hook<Queued> {
    BounceRequest bounce;
  };

  List<Queued, Queued> queue_;
  base::Pool<Queued> pool_;
};

}  // namespace tagwire::ops
