// Allocates the pages of one run of shared memory.
#pragma once

#include <map>
#include <mutex>

#include "engine/ipc/shared_memory.hpp"

namespace tagwire::backends {

// Any thread may call it. Its records are kept outside the shared memory, so pages are touched only by their
// user.
class SharedHeap {
 public:
  // If the mapping is not `accessible` yet, the heap opens as much of it as is used.
  SharedHeap(std::shared_ptr<std::byte> mapping, std::uint64_t size, bool accessible)
      : memory_(std::move(mapping)), size_(size), free_{{0, size}}, opened_(accessible ? size : 0) {}

  [[nodiscard]] ipc::Window window() const { return ipc::Window::of({memory_.get(), size_}); }

  static std::uint64_t in_pages(std::uint64_t size) { return (size + 4095) / 4096 * 4096; }

  // Zeroed, or null.
  std::byte* take(std::size_t size);
  // The pages go back to the kernel.
  void give_back(Bytes bytes);

 private:
  std::shared_ptr<std::byte> memory_;
  std::uint64_t size_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::uint64_t> free_;  // sizes by offset
  std::uint64_t opened_;  // the rest is not accessible, so that `mlockall` does not fill it
};

}  // namespace tagwire::backends
