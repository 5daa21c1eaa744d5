// What a caller's arguments must be, whatever state the endpoint is in.
#pragma once

#include "engine/ops/arguments.hpp"
#include "rma/target_table.hpp"

namespace tagwire::ops {

// A target's tag, or a region's key.
struct Place {
  Place(Tag tag) : name(static_cast<std::uint64_t>(tag)) {}
  Place(Key key) : name(static_cast<std::uint64_t>(key)), keyed(true) {}

  std::uint64_t name;
  bool keyed = false;
};

constexpr std::uint8_t flag_if(bool condition, std::uint8_t flag) { return condition ? flag : 0; }

// A level that doesn't exist becomes the strongest.
constexpr std::uint8_t flags_for(Level level, bool immediate) {
  return static_cast<std::uint8_t>(std::min(level, Level::persistent)) |
         flag_if(immediate, wire::kHasImmediate);
}

inline wire::Head rma_head(wire::FrameType type, Place place, const RmaOptions& options,
                           std::uint64_t extra = 0) {
  extra |= (place.keyed ? wire::kKeyed : 0) | (options.notice ? wire::kNotice : 0);
  return {.type = type,
          .flags = static_cast<std::uint8_t>(
              flags_for(options.level, options.immediate.has_value()) |
              flag_if(options.offset != 0, wire::kHasOffset) | flag_if(options.more, wire::kMore) |
              flag_if(options.wait, wire::kWait) | flag_if(extra != 0, wire::kHasExtra)),
          .tag = place.name,
          .offset = options.offset,
          .immediate = options.immediate.value_or(0),
          .extra = extra};
}

inline bool is_any(const Peer& peer) { return peer.address() == kAnyPeer.address(); }
inline bool is_one(const Peer& peer) {
  return peer.address().ip != 0 && peer.address().port != 0 && !is_any(peer);
}
inline bool is_one_or_any(const Peer& peer) { return is_any(peer) || is_one(peer); }

// The head of an atomic or a commit has its length.
inline bool valid(const Peer& peer, const wire::Head& head) {
  return is_one(peer) && well_formed(head) &&
         ((head.extra & wire::kNotice) == 0 ||
          (head.type == wire::FrameType::write && head.level() == Level::persistent));
}

inline bool valid(const Atomic& atomic) {
  const std::size_t size = atomic.operands.size();
  return size <= kMaxAtomicBytes &&
         atomic.compare.size() == (atomic.op == AtomicOp::compare_swap ? size : 0) &&
         (atomic.fetched.empty() || atomic.fetched.size() == size);
}

// An atomic's operands and then what it compares with, in `room`.
inline Bytes payload_of(const Atomic& atomic, Arguments& room) {
  std::ranges::copy(atomic.compare, std::ranges::copy(atomic.operands, room.begin()).out);
  return std::span(room).first(atomic.operands.size() + atomic.compare.size());
}

inline bool valid(const TargetOptions& options, bool constant) {
  const auto rights = static_cast<rma::Rights>(options.access);
  const auto possible = static_cast<rma::Rights>(constant ? Access::read : Access::all);
  return rights != 0 && (rights & ~possible) == 0 && is_one_or_any(options.peer) &&
         (static_cast<std::uint64_t>(options.tag.value_or(Tag{})) & rma::TargetTable::kPickedBit) == 0 &&
         options.timeout.value_or(Duration::zero()) >= Duration::zero() && options.level <= Level::persistent;
}

inline bool valid(Bytes buffer, const ReceiveManyOptions& options) {
  return buffer.size() >= std::max<std::uint64_t>(options.min_free, 1) && is_one_or_any(options.peer);
}

}  // namespace tagwire::ops
