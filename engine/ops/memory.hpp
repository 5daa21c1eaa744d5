// An operation's buffers, as the protocol reads and writes them.
#pragma once

#include <algorithm>
#include <cstring>

#include "engine/base/pool.hpp"
#include "engine/base/work.hpp"

namespace tagwire::ops {

using base::Flusher;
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

inline bool is_lazy(const std::byte* address) { return reinterpret_cast<std::intptr_t>(address) < 0; }

// The caller's buffers of one operation, as one run of bytes. Callers keep within `size()`.
class Memory {
 public:
  Memory() = default;
  explicit Memory(Bytes bytes) : data_(bytes.data()), size_(bytes.size()) {}

  [[nodiscard]] std::uint64_t size() const { return size_; }

  // Whether any of it is lazy memory. If so, `copy`, `gather` and `scatter` must not be used.
  [[nodiscard]] bool lazy() const { return is_lazy(data_); }

  // Not for a list.
  [[nodiscard]] Bytes contiguous() const { return {data_, size_}; }

  // Takes the buffers of a request that has been checked. False if there is no room for its list.
  [[nodiscard]] bool attach(const WorkRequest& request, ScratchPool& pool) {
    if (!request.work.has(Work::kList)) [[likely]] {
      *this = Memory(base::bytes_of(request.work.buffer));
      return true;
    }
    scratch_ = pool.create();
    if (scratch_ == nullptr) return false;
    std::uint64_t marks = 0;
    for (Scratch::Segment* out = scratch_->segments; const Range segment : request.segments()) {
      *out++ = {base::bytes_of(segment).data(), segment.length};
      size_ += segment.length;
      if (segment.length > 0) marks |= segment.offset;
    }
    data_ = base::bytes_of({marks & base::kLazy, 0}).data();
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

  template <class Use>
  void for_each_run(std::uint64_t offset, std::uint64_t size, Use use) const {
    visit(offset, size, [&](std::byte* at, std::size_t /*done*/, std::size_t run) { use(Bytes(at, run)); });
  }

 private:
  template <class Copy>
  void visit(std::uint64_t offset, std::size_t size, Copy copy_run) const {
    if (size == 0) return;
    if (reinterpret_cast<std::uintptr_t>(data_) << 1 != 0) return copy_run(data_ + offset, 0, size);
    std::size_t done = 0;
    for (const Scratch::Segment* segment = scratch_->segments; done < size; ++segment) {
      const std::uint64_t skipped = std::min(offset, segment->size);
      const std::size_t run = std::min(segment->size - skipped, size - done);
      if (run > 0) copy_run(segment->data + skipped, done, run);
      offset -= skipped;
      done += run;
    }
  }

  std::byte* data_ = nullptr;  // for a list it is null, apart from the mark of lazy memory
  std::uint64_t size_ = 0;
  Scratch* scratch_ = nullptr;
};

}  // namespace tagwire::ops
