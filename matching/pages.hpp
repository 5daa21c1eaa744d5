// Where pools get their memory as they grow, with a reserve for when the process runs out.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <cstddef>
#include <mutex>
#include <new>
#include <span>

namespace tagwire::matching {

// A pool grows in the middle of an operation, where nothing may fail. So if the kernel refuses, the pages
// come out of a reserve, and the pools' owners take no new work until the reserve can be filled again.
class Pages {
 public:
  static constexpr std::size_t kSize = 4096;

  // For a pool's constructor. Throws `std::bad_alloc` sooner than use the reserve.
  static std::byte* take_first(std::size_t size) {
    std::byte* const start = refill() ? map(size) : nullptr;
    if (start == nullptr) throw std::bad_alloc();
    return start;
  }

  // `size` is whole pages. Null only if the reserve is used up too.
  static std::byte* take_more(std::size_t size) {
    if (std::byte* const start = map(size)) return start;
    const std::scoped_lock lock(mutex);
    drawn = true;
    if (size > reserve.size()) return nullptr;
    reserve = reserve.first(reserve.size() - size);
    return reserve.data() + reserve.size();
  }

  static void give_back(void* start, std::size_t size) { munmap(start, size); }

  // Whether new work must be refused. Only the second tries to fill the reserve again.
  static bool were_scarce() { return drawn.load(std::memory_order_relaxed); }
  static bool scarce() { return were_scarce() && !refill(); }

 private:
  // More than one turn of an engine or one call can need.
  static constexpr std::size_t kReserve = 64 << 20;

  static std::byte* map(std::size_t size) {
    void* const start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return start != MAP_FAILED ? static_cast<std::byte*>(start) : nullptr;
  }

  [[gnu::cold, gnu::noinline]] static bool refill() {
    const std::scoped_lock lock(mutex);
    if (reserve.size() < kReserve) {
      std::byte* const start = map(kReserve);
      if (start == nullptr) return false;
      if (!reserve.empty()) give_back(reserve.data(), reserve.size());
      reserve = {start, kReserve};
    }
    drawn = false;
    return true;
  }

  static inline std::mutex mutex;
  static inline std::span<std::byte> reserve;
  static inline std::atomic<bool> drawn{false};
};

}  // namespace tagwire::matching
