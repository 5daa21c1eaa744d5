// Takes pages from the shared heap for bounce buffers, and returns the ones that are spare.
#include "engine/backends/queued/bounce/bounce_pool.hpp"

namespace tagwire::backends {

BouncePool::~BouncePool() {
  trim();
  free_slabs();
}

void BouncePool::free_slabs() {
  for (std::byte* slab : slabs_) heap_->give_back({slab, kSlab});
  slabs_.clear();
  for (auto& spare : std::span(spare_).first(class_of(kSlab))) spare.clear();
}

bool BouncePool::refill(std::size_t size_class) {
  const std::size_t block = std::size_t{1} << size_class;
  const std::size_t size = std::max(block, kSlab);
  std::byte* const start = take_pages(size);
  if (start == nullptr) return false;
  if (block < kSlab) {
    slabs_.push_back(start);
  } else {
    kept_ += block;
  }
  for (std::size_t end = size; end > 0; end -= block) spare_[size_class].push_back(start + end - block);
  return true;
}

std::byte* BouncePool::take_pages(std::size_t size) {
  if (std::byte* const start = heap_->take(size)) return start;
  trim();
  if (cut_ == 0) free_slabs();
  return heap_->take(size);
}

void BouncePool::trim() {
  for (std::size_t size_class = class_of(kSlab); size_class < spare_.size(); ++size_class) {
    for (std::byte* block : spare_[size_class]) heap_->give_back({block, std::size_t{1} << size_class});
    spare_[size_class].clear();
  }
  kept_ = 0;
}

}  // namespace tagwire::backends
