// Stores frames that arrived too early, and releases them when their request's turn comes.
#include "engine/ops/sequencer.hpp"

namespace tagwire::ops {
namespace {

std::size_t footprint(std::size_t size) { return BlockChain::blocks_for(size) * Block::kSize; }

}  // namespace

[[gnu::noinline]] bool Sequencer::keep(const wire::Frame& frame, EarlyStore& store) {
  const std::size_t size = frame.encoded.size();
  BlockChain bytes;
  if (held_bytes_ + footprint(size) > store.share || !bytes.allocate(size, store.blocks)) return false;
  bytes.write(0, frame.encoded);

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
  ConstBytes encoded(store.replay.data(), first.size);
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

void Sequencer::clear(EarlyStore& store) {
  while (!early_.empty()) erase_first(store);
  next_ = 0;
}

}  // namespace tagwire::ops
