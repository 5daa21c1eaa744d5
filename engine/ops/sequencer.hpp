// Puts one peer's requests in order, and drops their duplicates.
#pragma once

#include <boost/intrusive/set.hpp>

#include "engine/ops/block_chain.hpp"
#include "engine/wire/frames.hpp"
#include "engine/wire/packet.hpp"

namespace tagwire::ops {

// A copy of a frame that came before the head of an earlier request or its own, or while the engine paused.
struct EarlyFrame : boost::intrusive::set_base_hook<> {
  std::uint64_t id = 0;
  bool opens = false;  // it can be the first frame of its request
  std::size_t size = 0;
  BlockChain bytes;

  friend bool operator<(const EarlyFrame& a, const EarlyFrame& b) {
    return a.id != b.id ? a.id < b.id : a.opens && !b.opens;
  }
};

// Room for the early frames of all channels.
struct EarlyStore {
  explicit EarlyStore(std::size_t bytes)
      : frames(bytes / Block::kSize), blocks(bytes / Block::kSize), share(bytes / 4) {}

  base::Pool<EarlyFrame> frames;
  BlockPool blocks;
  std::size_t share;  // the most that one channel may hold
  std::unique_ptr<std::byte[]> replay =
      std::make_unique_for_overwrite<std::byte[]>(wire::kLongestHead + wire::kLongestPayload);
};

// Each id opens exactly once, so a retransmitted request can never match a second receive or claim a second
// target, however long after the first it comes.
class Sequencer {
 public:
  // A `cancel` for a request whose head never came takes the head's place.
  static bool opens(const wire::Frame& frame) {
    return wire::is_head(frame.type) || frame.type == wire::FrameType::cancel;
  }

  [[nodiscard]] std::uint64_t next() const { return next_; }
  [[nodiscard]] bool is_early(const wire::Frame& frame) const {
    return frame.id > next_ || (frame.id == next_ && !opens(frame));
  }
  void advance() { ++next_; }
  void go_on_from(std::uint64_t id) { next_ = id; }

  // False when there is no room.
  [[nodiscard]] bool keep(const wire::Frame& frame, EarlyStore& store);

  // Takes a kept frame that is early no more. It is valid until the next call on this store.
  [[nodiscard]] bool pop_ready(wire::Frame& frame, EarlyStore& store);
  [[nodiscard]] bool holds_frames() const { return !early_.empty(); }
  // Whether the frame that `pop_ready` would take starts a request.
  [[nodiscard]] bool holds_next_request() const {
    return !early_.empty() && early_.begin()->id == next_ && early_.begin()->opens;
  }

  void drop_early(EarlyStore& store);

 private:
  void erase_first(EarlyStore& store);

  std::uint64_t next_ = 0;
  std::size_t held_bytes_ = 0;
  boost::intrusive::multiset<EarlyFrame> early_;
};

}  // namespace tagwire::ops
