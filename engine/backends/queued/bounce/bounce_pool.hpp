// Allocates one endpoint's bounce buffers, in sizes that are powers of two.
#pragma once

#include <bit>
#include <vector>

#include "engine/backends/queued/shared_heap.hpp"

namespace tagwire::backends {

// A block that is given back is kept for the next operation, so a steady load takes no lock and makes no
// system call.
class BouncePool {
 public:
  // It keeps up to `most_kept` bytes of spare slabs, and as many of larger blocks.
  BouncePool(std::shared_ptr<SharedHeap> heap, std::size_t most_kept)
      : heap_(std::move(heap)), most_kept_(most_kept) {}
  BouncePool(const BouncePool&) = delete;
  BouncePool& operator=(const BouncePool&) = delete;
  ~BouncePool();

  [[nodiscard]] ipc::Window window() const { return heap_->window(); }

  // Leaves every page as it is, and never returns it to the heap.
  void forsake() {
    slabs_.clear();
    spare_ = {};
  }

  // For a size above 0. Null if the client's memory is used up.
  std::byte* take(std::size_t size) {
    if (size > kLargest) return take_pages(size);
    std::vector<std::byte*>& spare = spare_[class_of(size)];
    if (spare.empty() && !refill(class_of(size))) return nullptr;
    std::byte* const block = spare.back();
    spare.pop_back();
    if (size > kSlab / 2) {
      kept_ -= std::bit_ceil(size);
    } else {
      ++cut_;
    }
    return block;
  }

  void give_back(Bytes copy) {
    if (copy.size() > kSlab / 2) {
      if (copy.size() > kLargest) return heap_->give_back(copy);
      if (kept_ + std::bit_ceil(copy.size()) > most_kept_)
        return heap_->give_back({copy.data(), std::bit_ceil(copy.size())});
      kept_ += std::bit_ceil(copy.size());
    }
    spare_[class_of(copy.size())].push_back(copy.data());
    if (copy.size() <= kSlab / 2 && --cut_ == 0 && slabs_.size() * kSlab > most_kept_) free_slabs();
  }

 private:
  static constexpr std::size_t kSmallest = 64;
  static constexpr std::size_t kSlab = 64 << 10;  // smaller blocks are cut from one of these
  static constexpr std::size_t kLargest = 64 << 20;

  static std::size_t class_of(std::size_t size) { return std::bit_width(std::max(size, kSmallest) - 1); }
  bool refill(std::size_t size_class);
  std::byte* take_pages(std::size_t size);
  void trim();
  void free_slabs();

  std::shared_ptr<SharedHeap> heap_;
  std::size_t most_kept_;
  std::array<std::vector<std::byte*>, std::bit_width(kLargest)> spare_;
  std::vector<std::byte*> slabs_;
  std::size_t cut_ = 0;   // blocks of slabs that are in use
  std::size_t kept_ = 0;  // in spare blocks of a slab's size or more
};

}  // namespace tagwire::backends
