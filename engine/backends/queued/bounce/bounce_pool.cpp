// Takes pages from the shared heap for bounce buffers, and returns the ones that are spare.
#include "engine/backends/queued/bounce/bounce_pool.hpp"

namespace tagwire::backends {

bool BouncePool::refill(std::size_t size_class) {
  std::byte* start = heap_.take(kLargest);
  if (start == nullptr) {
    free_spares();
    start = heap_.take(kLargest);
  }
  if (start == nullptr) return false;
  const std::size_t block = std::size_t{1} << size_class;
  if (block < kLargest) slabs_.push_back(start);
  for (std::size_t end = kLargest; end > 0; end -= block) spare_[size_class].push_back(start + end - block);
  return true;
}

void BouncePool::free_spares() {
  for (std::byte* block : spare_.back()) heap_.give_back({block, kLargest});
  spare_.back().clear();
  if (cut_ > 0) return;
  for (std::byte* slab : slabs_) heap_.give_back({slab, kLargest});
  slabs_.clear();
  for (auto& spare : spare_) spare.clear();
}

}  // namespace tagwire::backends
