#pragma once

#include <algorithm>
#include <cstring>

#include <tagwire/buffers.hpp>

#include "engine/base/pool.hpp"
#include "engine/base/types.hpp"

namespace tagwire::ops {

// A scatter/gather list, or the engine's own copy of a short message.
union Scratch {
  static constexpr std::size_t kMaxCopy = 1024;
  struct Segment {
    std::byte* data;
    std::size_t size;
  };

  Segment segments[kMaxSegments];
  std::byte copy[kMaxCopy];
};
using ScratchPool = base::Pool<Scratch>;
inline constexpr std::size_t kMaxScratch = 1 << 16;

// Whether each segment could be memory of a process: it does not start at null, and ends in user space.
template <class Byte>
bool valid(const BasicBuffers<Byte>& buffers) {
  constexpr std::uintptr_t kUserSpace = std::uintptr_t{1} << 56;
  return buffers.segments().size() <= kMaxSegments &&
         std::ranges::all_of(buffers.segments(), [](ConstBytes each) {
           const auto start = reinterpret_cast<std::uintptr_t>(each.data());
           return each.empty() || (start != 0 && (start | each.size()) < kUserSpace);
         });
}

// The caller's buffers of one operation, as one run of bytes. Callers keep within `size()`.
class Memory {
 public:
  [[nodiscard]] std::uint64_t size() const { return size_; }

  // Its data is null for a list.
  [[nodiscard]] Bytes contiguous() const { return {data_, size_}; }

  template <class Byte>
  Status attach(const BasicBuffers<Byte>& buffers, ScratchPool& pool) {
    if (!valid(buffers)) return Status::invalid_argument;
    const auto segments = buffers.segments();
    // Memory that came as constant is only ever gathered from.
    const auto start = [](std::span<Byte> segment) { return const_cast<std::byte*>(segment.data()); };
    if (segments.size() == 1) {
      data_ = start(segments[0]);
      size_ = segments[0].size();
      return Status::ok;
    }
    scratch_ = pool.create();
    if (scratch_ == nullptr) return Status::try_again;
    for (std::size_t index = 0; index < segments.size(); ++index) {
      scratch_->segments[index] = {start(segments[index]), segments[index].size()};
      size_ += segments[index].size();
    }
    return Status::ok;
  }

  // Moves to a copy, so that the caller's buffers are free. False if they are too long, or there is no room.
  bool copy(ScratchPool& pool) {
    Scratch* scratch = size_ <= Scratch::kMaxCopy ? pool.create() : nullptr;
    if (scratch == nullptr) return false;
    gather(0, {scratch->copy, size_});
    release(pool);
    scratch_ = scratch;
    data_ = scratch->copy;
    return true;
  }

  void release(ScratchPool& pool) {
    if (scratch_ != nullptr) pool.destroy(*std::exchange(scratch_, nullptr));
    data_ = nullptr;
  }

  void gather(std::uint64_t offset, Bytes out) const {
    visit(offset, out.size(),
          [&](std::byte* at, std::size_t done, std::size_t size) { std::memcpy(&out[done], at, size); });
  }

  void scatter(std::uint64_t offset, ConstBytes in) const {
    visit(offset, in.size(),
          [&](std::byte* at, std::size_t done, std::size_t size) { std::memcpy(at, &in[done], size); });
  }

  template <class Use>
  void for_each_run(std::uint64_t offset, std::uint64_t size, Use use) const {
    visit(offset, size, [&](std::byte* at, std::size_t /*done*/, std::size_t run) { use(Bytes(at, run)); });
  }

 private:
  template <class Copy>
  void visit(std::uint64_t offset, std::size_t size, Copy copy_run) const {
    if (size == 0) return;
    if (data_ != nullptr) return copy_run(data_ + offset, 0, size);
    std::size_t done = 0;
    for (const Scratch::Segment* segment = scratch_->segments; done < size; ++segment) {
      const std::uint64_t skipped = std::min(offset, segment->size);
      const std::size_t run = std::min(segment->size - skipped, size - done);
      if (run > 0) copy_run(segment->data + skipped, done, run);
      offset -= skipped;
      done += run;
    }
  }

  std::byte* data_ = nullptr;  // null for a list
  std::uint64_t size_ = 0;
  Scratch* scratch_ = nullptr;
};

}  // namespace tagwire::ops
