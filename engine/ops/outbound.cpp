// Splits the record of a piece, a run or a row.
#include "engine/ops/outbound.hpp"

namespace tagwire::ops {

void PendingFrame::cut(std::size_t kept, PendingFrame& rest) {
  rest.outbound = outbound;
  rest.type = continuation_of(type);
  rest.value = value + kept;
  rest.size = size - static_cast<std::uint32_t>(kept);
  size = static_cast<std::uint32_t>(kept);
  ++outbound->frames;
}

PendingFrame& FramePool::split(PendingFrame& run, std::size_t payload) {
  --set_aside_;
  PendingFrame& rest = *create();
  run.cut(payload, rest);
  return rest;
}

[[gnu::noinline]] void FramePool::split_row(transport::FrameList& frames, PendingFrame& row) {
  const auto behind = std::next(frames.iterator_to(row));
  // Its heads have all their payload, or none.
  const bool whole = row.size == row.outbound->head.length;
  for (Outbound* outbound = row.outbound; row.later_heads > 0; --row.later_heads) {
    --set_aside_;
    PendingFrame& frame = *create();
    frame.packet = row.packet;
    frame.sent_at = row.sent_at;
    frame.outbound = outbound = outbound->next_in_row;
    frame.type = row.type;
    frame.size = static_cast<std::uint32_t>(whole ? outbound->head.length : 0);
    frames.insert(behind, frame);
  }
}

}  // namespace tagwire::ops
