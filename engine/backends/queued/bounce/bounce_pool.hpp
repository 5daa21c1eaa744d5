// Allocates the bounce buffers of one endpoint's short sources, in sizes that are powers of two.
#pragma once

#include <bit>
#include <vector>

#include "engine/backends/queued/shared_heap.hpp"

namespace tagwire::backends {

// A block that is given back is kept for the next operation, so a steady load takes no lock and makes no
// system call.
class BouncePool {
 public:
  static constexpr std::size_t kLargest = 64 << 10;

  // It uses the file's room for short copies.
  explicit BouncePool(const ipc::QueueFile& file)
      : heap_({file.start, file.bytes(ipc::kShortCopies).data()}, ipc::kShortCopies.length,
              /*accessible=*/true) {}

  [[nodiscard]] ipc::Window window() const { return heap_.window(); }

  // For a size of 1 to `kLargest`. Null if the room is used up.
  std::byte* take(std::size_t size) {
    std::vector<std::byte*>& spare = spare_[class_of(size)];
    if (spare.empty() && !refill(class_of(size))) return nullptr;
    std::byte* const block = spare.back();
    spare.pop_back();
    if (size <= kLargest / 2) ++cut_;
    return block;
  }

  void give_back(Bytes copy) {
    spare_[class_of(copy.size())].push_back(copy.data());
    if (copy.size() <= kLargest / 2) --cut_;
  }

 private:
  static constexpr std::size_t kSmallest = 64;

  static std::size_t class_of(std::size_t size) { return std::bit_width(std::max(size, kSmallest) - 1); }
  bool refill(std::size_t size_class);
  void free_spares();

  SharedHeap heap_;
  std::array<std::vector<std::byte*>, std::bit_width(kLargest)> spare_;
  std::vector<std::byte*> slabs_;  // blocks of the largest size that have been cut into smaller ones
  std::size_t cut_ = 0;            // how many of those are in use
};

}  // namespace tagwire::backends
