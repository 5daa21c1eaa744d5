// An operation's buffers, as the protocol reads and writes them.
#pragma once

#include <algorithm>
#include <cstring>

#include "engine/base/pool.hpp"
#include "engine/base/work.hpp"

namespace tagwire::ops {

using base::Reach;
using base::Verb;
using base::Work;
using base::WorkRequest;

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

// The caller's buffers of one operation, as one run of bytes. Callers keep within `size()`.
class Memory {
 public:
  Memory() = default;
  explicit Memory(Bytes bytes, Reach reach = Reach::direct)
      : data_(bytes.data()), size_(bytes.size()), reach_(reach) {}

  [[nodiscard]] std::uint64_t size() const { return size_; }

  [[nodiscard]] Reach reach() const { return reach_; }
  // If so, its addresses mean something only to the `Backing`, and `copy`, `gather` and `scatter` must not be
  // used.
  [[nodiscard]] bool backed() const { return reach_ != Reach::direct; }

  // Whether the bytes are the engine's own.
  [[nodiscard]] bool is_copy() const { return scratch_ != nullptr && data_ != nullptr; }

  // Not for a list.
  [[nodiscard]] Memory part(std::uint64_t offset, std::uint64_t size) const {
    return Memory({data_ + offset, size}, reach_);
  }

  // Takes the buffers of a request that has been checked. False if there is no room for its list.
  [[nodiscard]] bool attach(const WorkRequest& request, ScratchPool& pool) {
    if (!request.work.has(Work::kList)) [[likely]] {
      *this = Memory(base::bytes_of(request.work.buffer), request.work.reach);
      return true;
    }
    scratch_ = pool.create();
    if (scratch_ == nullptr) return false;
    reach_ = request.work.reach;
    for (Scratch::Segment* out = scratch_->segments; const Range segment : request.segments()) {
      *out++ = {base::bytes_of(segment).data(), segment.length};
      size_ += segment.length;
    }
    return true;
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

  // The start of a range that is not empty, as far as it lies in one buffer.
  [[nodiscard]] Bytes first_run(std::uint64_t offset, std::uint64_t size) const {
    if (data_ != nullptr) return {data_ + offset, size};
    const Scratch::Segment* segment = scratch_->segments;
    for (; offset >= segment->size; ++segment) offset -= segment->size;
    return {segment->data + offset, std::min(size, segment->size - offset)};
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

  std::byte* data_ = nullptr;  // for a list it is null
  std::uint64_t size_ = 0;
  Scratch* scratch_ = nullptr;
  Reach reach_{};
};

}  // namespace tagwire::ops
