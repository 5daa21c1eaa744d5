// Stores frames that arrived too early, and releases them when their request's turn comes.
#include "engine/ops/sequencer.hpp"

namespace tagwire::ops {
namespace {

std::size_t footprint(std::size_t size) { return BlockChain::blocks_for(size) * Block::kSize; }

}  // namespace

[[gnu::noinline]] bool Sequencer::keep(const wire::Frame& frame, EarlyStore& store) {
  std::array<std::byte, wire::kLongestHead> room;
  const ConstBytes header(room.data(), wire::is_head(frame.type)
                                           ? wire::write_head(room.data(), frame, frame.payload.size())
                                           : wire::write_pair(room.data(), frame.type, frame.flags, frame.id,
                                                              frame.value, frame.payload.size()));
  const std::size_t size = header.size() + frame.payload.size();
  BlockChain bytes;
  if (held_bytes_ + footprint(size) > store.share || !bytes.allocate(size, store.blocks)) return false;
  bytes.write(0, header);
  bytes.write(header.size(), frame.payload);

  // There are as many records as blocks, and each frame has a block.
  EarlyFrame& early = *store.frames.create();
  early.id = frame.id;
  early.opens = opens(frame);
  early.size = size;
  early.bytes = bytes;
  early_.insert(early);
  held_bytes_ += footprint(size);
  return true;
}

[[gnu::noinline]] bool Sequencer::pop_ready(wire::Frame& frame, EarlyStore& store) {
  if (early_.empty()) return false;
  EarlyFrame& first = *early_.begin();
  if (first.id > next_ || (first.id == next_ && !first.opens)) return false;
  first.bytes.visit(0, first.size,
                    [&](std::size_t at, Bytes run) { std::ranges::copy(run, &store.replay[at]); });
  ConstBytes encoded(store.replay.get(), first.size);
  erase_first(store);
  return wire::read_frame(encoded, frame);
}

void Sequencer::erase_first(EarlyStore& store) {
  EarlyFrame& first = *early_.begin();
  early_.erase(early_.begin());
  held_bytes_ -= footprint(first.size);
  first.bytes.release(store.blocks);
  store.frames.destroy(first);
}

void Sequencer::drop_early(EarlyStore& store) {
  while (!early_.empty()) erase_first(store);
}

}  // namespace tagwire::ops
