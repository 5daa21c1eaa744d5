// Tracks which ranges of pages in the shared memory are free.
#include "engine/backends/queued/shared_heap.hpp"

#include <sys/mman.h>

namespace tagwire::backends {

std::byte* SharedHeap::take(std::size_t size) {
  if (size > size_) return nullptr;
  size = in_pages(size);
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(free_, [size](const auto& run) { return run.second >= size; });
  if (found == free_.end()) return nullptr;
  const std::uint64_t offset = found->first;
  if (offset + size > opened_) {
    if (mprotect(memory_.get() + opened_, offset + size - opened_, PROT_READ | PROT_WRITE) != 0)
      return nullptr;
    opened_ = offset + size;
  }
  auto rest = free_.extract(found);
  rest.key() += size;
  rest.mapped() -= size;
  if (rest.mapped() > 0) free_.insert(std::move(rest));
  return memory_.get() + offset;
}

void SharedHeap::give_back(Bytes bytes) {
  std::uint64_t size = in_pages(bytes.size());
  // Locked pages cannot be removed.
  if (madvise(bytes.data(), size, MADV_REMOVE) != 0) std::memset(bytes.data(), 0, size);
  const auto offset = static_cast<std::uint64_t>(bytes.data() - memory_.get());
  const std::scoped_lock lock(mutex_);
  if (const auto next = free_.extract(offset + size)) size += next.mapped();
  const auto above = free_.lower_bound(offset);
  if (above != free_.begin() && std::prev(above)->first + std::prev(above)->second == offset) {
    std::prev(above)->second += size;
  } else {
    free_.emplace(offset, size);
  }
}

}  // namespace tagwire::backends
