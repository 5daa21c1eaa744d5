// Views of the caller's memory.
#pragma once

#include <tagwire/tagwire.h>

#include <cstddef>
#include <ranges>
#include <span>
#include <type_traits>

namespace tagwire::inline tw_v2 {

// The longest scatter/gather list.
inline constexpr std::size_t kMaxSegments = TW_MAX_SEGMENTS;

// One buffer, or a scatter/gather list of them. It converts from any contiguous range of plain values
// (a span, vector, array or string), and from such a range of `std::span<Byte>`, which is a list.
// A call copies the list; the bytes must stay in place until the operation completes.
template <class Byte>
class BasicBuffers {
  template <class Range>
  using Value = std::ranges::range_value_t<Range>;
  template <class Range>
  using Element = std::remove_reference_t<std::ranges::range_reference_t<Range>>;

 public:
  using Segment = std::span<Byte>;

  BasicBuffers() = default;

  // A temporary container would be gone before the operation ends, so only views may be temporaries.
  template <std::ranges::contiguous_range Range>
    requires(std::ranges::borrowed_range<Range> && std::is_trivially_copyable_v<Value<Range>> &&
             !std::ranges::view<Value<Range>> && (std::is_const_v<Byte> || !std::is_const_v<Element<Range>>))
  BasicBuffers(Range&& range)
      : single_(reinterpret_cast<Byte*>(std::ranges::data(range)),
                std::ranges::size(range) * sizeof(Value<Range>)) {}

  template <std::ranges::contiguous_range Range>
    requires std::is_same_v<Value<Range>, Segment>
  BasicBuffers(const Range& list) : list_(list) {}

  // Valid for as long as this object is.
  [[nodiscard]] std::span<const Segment> segments() const {
    return list_.empty() ? std::span<const Segment>(&single_, 1) : list_;
  }

 private:
  Segment single_;
  std::span<const Segment> list_;
};

using ConstBuffers = BasicBuffers<const std::byte>;
using Buffers = BasicBuffers<std::byte>;

}  // namespace tagwire::inline tw_v2
