// Allocates one endpoint's bounce buffers, in sizes that are powers of two.
#pragma once

#include <bit>
#include <vector>

#include "engine/backends/queued/bounce/shared_heap.hpp"

namespace tagwire::backends {

// A block that is given back is kept for the next operation, so a steady load takes no lock and makes no
// system call.
class BouncePool {
 public:
  explicit BouncePool(SharedHeap* heap) : heap_(heap) {}
  BouncePool(const BouncePool&) = delete;
  BouncePool& operator=(const BouncePool&) = delete;
  ~BouncePool();

  [[nodiscard]] bool could_hold(std::size_t size) const { return size <= heap_->window().size; }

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
      if (kept_ + std::bit_ceil(copy.size()) > most_kept())
        return heap_->give_back({copy.data(), std::bit_ceil(copy.size())});
      kept_ += std::bit_ceil(copy.size());
    }
    spare_[class_of(copy.size())].push_back(copy.data());
    if (copy.size() <= kSlab / 2 && --cut_ == 0 && slabs_.size() * kSlab > most_kept()) free_slabs();
  }

 private:
  static constexpr std::size_t kSmallest = 64;
  static constexpr std::size_t kSlab = 64 << 10;  // smaller blocks are cut from one of these
  static constexpr std::size_t kLargest = 64 << 20;

  // Of slabs, and again of larger blocks. The client's other endpoints cannot use them.
  [[nodiscard]] std::size_t most_kept() const {
    return std::min<std::size_t>(256 << 20, heap_->window().size / 16);
  }

  static std::size_t class_of(std::size_t size) { return std::bit_width(std::max(size, kSmallest) - 1); }
  bool refill(std::size_t size_class);
  std::byte* take_pages(std::size_t size);
  void trim();
  void free_slabs();

  SharedHeap* heap_;
  std::array<std::vector<std::byte*>, std::bit_width(kLargest)> spare_;
  std::vector<std::byte*> slabs_;
  std::size_t cut_ = 0;   // blocks of slabs that are in use
  std::size_t kept_ = 0;  // in spare blocks of a slab's size or more
};

}  // namespace tagwire::backends
