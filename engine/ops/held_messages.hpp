// The records of messages that have arrived before their receive.
#pragma once

#include "engine/ops/block_chain.hpp"
#include "engine/ops/channel.hpp"
#include "matching/unexpected_queue.hpp"

namespace tagwire::ops {

// What the messages of one session share. It lasts as long as the session or any of them.
struct Sender {
  Peer peer;
  transport::PeerHandle entry;
  std::uint64_t key_hash = 0;
  Channel* channel = nullptr;  // null once the session has ended
  PublicKey key{};
  std::size_t users = 1;
  std::size_t key_noted_at = 0;  // for `FormerKeys`
};

// The base of both kinds of record.
struct Held : matching::Unexpected {
  Sender* sender = nullptr;
  bool compact = false;  // it is a `WholeMessage`, and else an `Incoming`
  bool claimed = false;
};

// A message that is all here, and whose sender waits for nothing more. Most unexpected messages are
// such, and they need none of the state of a transfer. A short one lies in the record itself.
struct WholeMessage : Held {
  static constexpr std::size_t kShort = 32;

  // The arena must have room for a long one.
  WholeMessage(const wire::Frame& frame, BlockPool& arena) : WholeMessage(frame) {
    if (length <= kShort) {
      std::ranges::copy(frame.payload, bytes.begin());
    } else if ((new (&blocks) BlockChain)->allocate(length, arena)) {
      blocks.write(0, frame.payload);
    }
  }

  // A long one takes the blocks out of `copy`.
  WholeMessage(const wire::Head& head, BlockChain& copy) : WholeMessage(head) {
    if (length <= kShort) {
      copy.visit(0, length, [this](std::size_t at, Bytes run) { std::ranges::copy(run, &bytes[at]); });
    } else {
      new (&blocks) BlockChain(std::exchange(copy, {}));
    }
  }

  [[nodiscard]] wire::Head head() const {
    return {.flags = flags, .tag = envelope().tag, .length = length, .immediate = immediate};
  }
  // Calls `use(offset, bytes)` for each piece of the data.
  template <class Use>
  void visit(Use use) {
    length <= kShort ? use(0, std::span(bytes).first(length)) : blocks.visit(0, length, use);
  }
  void release(BlockPool& arena) {
    if (length > kShort) blocks.release(arena);
  }

  std::uint8_t flags;
  std::uint32_t length;
  std::uint64_t immediate;
  union {
    std::array<std::byte, kShort> bytes;
    BlockChain blocks;
  };

 private:
  explicit WholeMessage(const wire::Head& head)
      : flags(head.flags), length(static_cast<std::uint32_t>(head.length)), immediate(head.immediate) {
    compact = true;
  }
};

}  // namespace tagwire::ops
