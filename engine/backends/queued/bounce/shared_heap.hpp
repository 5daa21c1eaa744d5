// Allocates pages of the memory that a client shares with the daemon.
#pragma once

#include <map>
#include <mutex>

#include "engine/ipc/shared_memory.hpp"

namespace tagwire::backends {

// Any thread may call it. Its records are kept outside the shared memory, so pages are touched only by their
// user.
class SharedHeap {
 public:
  // Throws `Error`.
  SharedHeap(const pmd_glue::UniqueFd& file, std::uint64_t size);

  [[nodiscard]] ipc::Window window() const {
    return {reinterpret_cast<std::uintptr_t>(memory_.get()), size_};
  }

  // Zeroed, or null.
  std::byte* take(std::size_t size);
  // The pages go back to the kernel.
  void give_back(Bytes bytes);

 private:
  std::shared_ptr<std::byte> memory_;
  std::uint64_t size_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::uint64_t> free_;  // sizes by offset
  std::uint64_t opened_ = 0;  // the rest is not accessible, so that `mlockall` does not fill it
};

}  // namespace tagwire::backends
