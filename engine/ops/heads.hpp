// The head frame of a request: how a work descriptor becomes one, and what one asks of its target.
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

constexpr std::uint8_t flag_if(bool condition, std::uint8_t flag) { return condition ? flag : 0; }

// The head that starts an operation. Its length is that of the arguments, where there are any. `verb` is the
// work's own, and is passed apart so that it can be a constant.
[[gnu::always_inline]] inline wire::Head head_of(const Work& work, Verb verb) {
  using wire::FrameType;
  const bool has_value = work.has(Work::kHasValue);
  wire::Head head{.flags = static_cast<std::uint8_t>(static_cast<std::uint8_t>(work.level) |
                                                     flag_if(has_value, wire::kHasImmediate)),
                  .tag = work.name,
                  .immediate = has_value ? work.value : 0};
  const auto wait = flag_if(work.has(Work::kWait), wire::kWait);
  switch (verb) {
    case Verb::send:
      head.type = FrameType::send;
      head.flags |= flag_if(work.has(Work::kNoTag), wire::kUntagged);
      if (work.has(Work::kNoTag)) head.tag = 0;
      return head;
    case Verb::commit:
      return {.type = FrameType::commit,
              .flags = static_cast<std::uint8_t>(Level::persistent) | wire::kHasExtra,
              .tag = work.name,
              .length = work.payload,
              .extra = wire::kKeyed};
    case Verb::finish:
      return {.type = FrameType::finish,
              .flags = static_cast<std::uint8_t>(static_cast<std::uint8_t>(Level::visible) |
                                                 wire::kHasImmediate | wait),
              .tag = work.name,
              .immediate = static_cast<std::uint32_t>(work.value)};
    case Verb::atomic:
      head.type = FrameType::atomic;
      head.length = work.payload;
      head.extra = (static_cast<std::uint64_t>(work.atomic_op) << 8) |
                   (static_cast<std::uint64_t>(work.number_type) << 16) |
                   (work.buffer.length > 0 ? wire::kFetch : 0);
      break;
    case Verb::write:
      head.type = FrameType::write;
      head.extra = work.has(Work::kNotice) ? wire::kNotice : 0;
      break;
    default: head.type = FrameType::read;
  }
  head.offset = work.offset;
  head.extra |= work.has(Work::kNoTag) ? wire::kKeyed : 0;
  head.flags |= static_cast<std::uint8_t>(flag_if(head.offset != 0, wire::kHasOffset) |
                                          flag_if(work.has(Work::kMore), wire::kMore) | wait |
                                          flag_if(head.extra != 0, wire::kHasExtra));
  return head;
}

inline AtomicOp op_of(const wire::Head& head) { return static_cast<AtomicOp>((head.extra >> 8) & 0xff); }
inline NumberType type_of(const wire::Head& head) {
  return static_cast<NumberType>((head.extra >> 16) & 0xff);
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
  if (head.type < wire::FrameType::atomic) return head.length;
  if (head.type == wire::FrameType::commit) return 0;
  return compares(op_of(head)) ? head.length / 2 : head.length;
}

// Whether a request's parts fit together, whatever its target.
inline bool well_formed(const wire::Head& head) {
  if (head.keyed() && (head.has(wire::kMore | wire::kWait) || head.type == wire::FrameType::finish))
    return false;
  if (head.type == wire::FrameType::commit)
    return head.keyed() && head.level() == Level::persistent && head.length > 0 &&
           head.length % sizeof(Range) == 0;
  if (head.type != wire::FrameType::atomic) return true;
  const std::size_t width =
      rma::atomic_width(static_cast<rma::AtomicOp>(op_of(head)), static_cast<rma::NumberType>(type_of(head)));
  const std::size_t parts = compares(op_of(head)) ? 2 : 1;
  return width > 0 && head.length > 0 && head.length % (parts * width) == 0 &&
         extent_of(head) <= kMaxAtomicBytes;
}

// Applies an atomic to `range`, and leaves the old values in place of the operands.
inline void apply(AtomicOp op, NumberType type, Bytes payload, const Memory& memory, Range range) {
  const Bytes operands = payload.first(range.length);
  const auto apply_at = [&](std::byte* at) {
    rma::apply_atomic(static_cast<rma::AtomicOp>(op), static_cast<rma::NumberType>(type), at, operands,
                      payload.data() + operands.size());
  };
  Bytes last;
  memory.for_each_run(range.offset, range.length, [&](Bytes run) { last = run; });
  if (last.size() == range.length) return apply_at(last.data());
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
