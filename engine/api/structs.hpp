// How structs cross the C API: by their size on the way in and out, or in one block for `tw_free`.
#pragma once

#include <algorithm>
#include <cstring>
#include <utility>

#include <tagwire/endpoint.hpp>

#include "engine/base/failure.hpp"

namespace tagwire::api {

// The size that each struct had when it was introduced, which is the least that a caller may give.
struct SizeRule {
  std::size_t least = 0;
  const char* refusal = nullptr;
};
template <class Struct>
inline constexpr SizeRule kSizeRule;
template <>
inline constexpr SizeRule kSizeRule<tw_node_options>{96, "the size is wrong; give sizeof(tw_node_options)"};
template <>
inline constexpr SizeRule kSizeRule<tw_endpoint_options>{
    72, "the size is wrong; give sizeof(tw_endpoint_options)"};
template <>
inline constexpr SizeRule kSizeRule<tw_work>{184, "the size is wrong; give sizeof(tw_work)"};
template <>
inline constexpr SizeRule kSizeRule<tw_message>{56, "the size is wrong; give sizeof(tw_message)"};
template <>
inline constexpr SizeRule kSizeRule<tw_path>{24, "the size is wrong; give sizeof(tw_path)"};
template <>
inline constexpr SizeRule kSizeRule<tw_completion>{72, "the size is wrong; give sizeof(tw_completion)"};

// These fail if a field is put anywhere but at the end.
static_assert(offsetof(tw_node_options, vlan) == 92 && offsetof(tw_endpoint_options, core) == 64 &&
              offsetof(tw_work, range_count) == 176 && offsetof(tw_message, id) == 48 &&
              offsetof(tw_path, window) == 16 && offsetof(tw_completion, code) == 64 &&
              offsetof(tw_node_info, interrupts) == 94 && sizeof(tw_peer) == 16 &&
              sizeof(tw_operation) == 16 && sizeof(tw_counter) == 16);

template <class Struct>
base::Refusal check_size(std::size_t size) {
  static_assert(kSizeRule<Struct>.least > 0);
  constexpr std::size_t kLargest = 4096;
  if (size < kSizeRule<Struct>.least || size > kLargest) return {kSizeRule<Struct>.refusal};
  return {};
}

// Fields that the caller's struct lacks become zero. Fields that this library lacks must be zero.
template <class Struct>
base::Refusal read_struct(const Struct* given, Struct& out) {
  out = {};
  if (given == nullptr) return {};
  std::uint32_t size = 0;
  std::memcpy(&size, given, sizeof size);
  if (const base::Refusal refusal = check_size<Struct>(size)) return refusal;
  const std::span bytes(reinterpret_cast<const std::byte*>(given), size);
  const std::size_t known = std::min(bytes.size(), sizeof out);
  if (std::ranges::any_of(bytes.subspan(known), [](std::byte each) { return each != std::byte{0}; }))
    return {"a field is set that this library does not know; upgrade it, or leave the field at zero",
            Status::not_supported};
  std::memcpy(&out, given, known);
  return {};
}

// Writes exactly `size` bytes. Fields that this library lacks become zero.
template <class Struct>
void write_struct(const Struct& value, void* out, std::size_t size) {
  std::memset(out, 0, size);
  std::memcpy(out, &value, std::min(size, sizeof value));
}

// One zeroed block that starts with `head` bytes of structs, and has room behind them for their strings.
class ResultBlock {
 public:
  ResultBlock(std::size_t head, std::size_t text) : start_(std::calloc(1, head + text)) {
    if (start_ == nullptr) throw std::bad_alloc();
    next_ = static_cast<char*>(start_) + head;
  }

  template <class Struct>
  [[nodiscard]] Struct* start() const {
    return static_cast<Struct*>(start_);
  }
  // It takes the length of the text and one byte more.
  char* add(std::string_view text) { return std::exchange(next_, next_ + text.copy(next_, text.size()) + 1); }

 private:
  void* start_;
  char* next_;
};

inline tw_counter* pack_counters(const Counters& counters) {
  std::size_t text = 0;
  for (const auto& [name, value] : counters) text += name.size() + 1;
  ResultBlock block((counters.size() + 1) * sizeof(tw_counter), text);
  for (auto* out = block.start<tw_counter>(); const auto& [name, value] : counters)
    *out++ = {block.add(name), value};
  return block.start<tw_counter>();
}

}  // namespace tagwire::api
