// What an atomic's or a commit's head says.
#pragma once

#include <tagwire/atomic.hpp>

#include "engine/ops/memory.hpp"
#include "engine/wire/frames.hpp"
#include "rma/atomic.hpp"

namespace tagwire::ops {

static_assert(static_cast<int>(AtomicOp::bit_xor) == static_cast<int>(rma::AtomicOp::bit_xor) &&
              static_cast<int>(NumberType::f64) == static_cast<int>(rma::NumberType::f64));
static_assert(2 * kMaxAtomicBytes == wire::kMaxArguments &&
              kMaxCommitRanges * sizeof(Range) == wire::kMaxArguments);

using Arguments = std::array<std::byte, wire::kMaxArguments>;

inline std::uint64_t extra_for(const Atomic& atomic) {
  return (static_cast<std::uint64_t>(atomic.op) << 8) | (static_cast<std::uint64_t>(atomic.type) << 16) |
         (atomic.fetched.empty() ? 0 : wire::kFetch);
}
inline rma::AtomicOp op_of(const wire::Head& head) {
  return static_cast<rma::AtomicOp>((head.extra >> 8) & 0xff);
}
inline rma::NumberType type_of(const wire::Head& head) {
  return static_cast<rma::NumberType>((head.extra >> 16) & 0xff);
}
inline bool fetches(const wire::Head& head) {
  return head.type == wire::FrameType::atomic && (head.extra & wire::kFetch) != 0;
}

inline Access access_of(const wire::Head& head) {
  if (head.type == wire::FrameType::atomic)
    return fetches(head) ? Access::atomic | Access::read : Access::atomic;
  if (head.type == wire::FrameType::read) return Access::read;
  return head.type == wire::FrameType::write ? Access::write : Access{};
}

// How many bytes of its target a request moves.
inline std::uint64_t extent_of(const wire::Head& head) {
  if (head.type == wire::FrameType::atomic)
    return op_of(head) == rma::AtomicOp::compare_swap ? head.length / 2 : head.length;
  return head.type == wire::FrameType::commit ? 0 : head.length;
}

// Whether a request's parts fit together, whatever its target.
inline bool well_formed(const wire::Head& head) {
  if (head.keyed() && (head.has(wire::kMore | wire::kWait) || head.type == wire::FrameType::finish))
    return false;
  if (head.type == wire::FrameType::commit)
    return head.keyed() && head.level() == Level::persistent && head.length > 0 &&
           head.length % sizeof(Range) == 0;
  if (head.type != wire::FrameType::atomic) return true;
  const std::size_t width = rma::atomic_width(op_of(head), type_of(head));
  const std::size_t parts = op_of(head) == rma::AtomicOp::compare_swap ? 2 : 1;
  return width > 0 && head.length > 0 && head.length % (parts * width) == 0 &&
         extent_of(head) <= kMaxAtomicBytes;
}

// Applies an atomic to `range`, and leaves the old values in place of the operands.
inline void apply(rma::AtomicOp op, rma::NumberType type, Bytes payload, const Memory& memory, Range range) {
  const Bytes operands = payload.first(range.length);
  const auto apply_at = [&](std::byte* at) {
    rma::apply_atomic(op, type, at, operands, payload.data() + operands.size());
  };
  if (const Bytes whole = memory.contiguous(); whole.data() != nullptr) return apply_at(&whole[range.offset]);
  std::array<std::byte, kMaxAtomicBytes> copy;
  memory.gather(range.offset, std::span(copy).first(operands.size()));
  apply_at(copy.data());
  memory.scatter(range.offset, std::span(copy).first(operands.size()));
}

template <class Use>
void for_each_range(ConstBytes payload, Use use) {
  for (const std::byte* in = payload.data(); in != payload.data() + payload.size();) {
    const auto offset = wire::take<std::uint64_t>(in);
    use(Range{offset, wire::take<std::uint64_t>(in)});
  }
}

}  // namespace tagwire::ops
