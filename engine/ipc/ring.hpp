// Rings between two processes, of which either may be lying.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>

namespace tagwire::ipc {

inline constexpr std::size_t kLine = 64;
// Two cache lines, since CPUs fetch them in pairs.
inline constexpr std::size_t kApart = 2 * kLine;
// Cells that are fetched before they are needed.
inline constexpr std::uint32_t kAhead = 8;

struct alignas(kApart) Word {
  std::atomic<std::uint32_t> value;
};

struct alignas(kApart) LongWord {
  std::atomic<std::uint64_t> value;
};

// Positions count without end, and wrap. Each side keeps its own, and only ever writes the shared copy.
template <class Cell, std::uint32_t kSize>
struct Ring {
  static_assert((kSize & (kSize - 1)) == 0);
  using Value = Cell;
  static constexpr std::uint32_t kCells = kSize;

  Word tail;
  Word head;
  std::array<Cell, kSize> cells;
};

template <class Ring>
class Producer {
 public:
  explicit Producer(Ring& ring) : ring_(ring) {}

  // It looks at the other side's line only when it must.
  bool has_room(std::uint32_t cells = 1) {
    if (tail_ + cells - head_ <= Ring::kCells) return true;
    head_ = ring_.head.value.load(std::memory_order_acquire);
    return tail_ + cells - head_ <= Ring::kCells;
  }
  [[nodiscard]] std::uint32_t taken() const { return ring_.head.value.load(std::memory_order_acquire); }
  [[nodiscard]] bool drained() const { return taken() == tail_; }
  [[nodiscard]] std::uint32_t position() const { return tail_; }

  typename Ring::Value& next() { return ring_.cells[tail_++ % Ring::kCells]; }
  // Takes a later cell from the other core's cache, if it is known to be free.
  void prefetch() const {
    if (tail_ + kAhead - head_ >= Ring::kCells) return;
    const char* const cell = reinterpret_cast<const char*>(&ring_.cells[(tail_ + kAhead) % Ring::kCells]);
    for (std::size_t at = 0; at < sizeof(typename Ring::Value); at += kLine)
      asm("prefetchw %0" : : "m"(cell[at]));
  }
  // For one that takes the place of another.
  void go_on_from(std::uint32_t position) {
    tail_ = position;
    head_ = position - Ring::kCells;
  }
  void publish() { ring_.tail.value.store(tail_, std::memory_order_release); }

 private:
  Ring& ring_;
  std::uint32_t tail_ = 0;
  std::uint32_t head_ = 0;
};

template <class Ring>
class Consumer {
 public:
  explicit Consumer(Ring& ring) : ring_(ring) {}

  // More than the ring has cells, if the other side lies.
  [[nodiscard]] std::uint32_t waiting() const { return ring_.tail.value.load() - head_; }
  [[nodiscard]] std::uint32_t position() const { return head_; }

  void prefetch() const {
    const char* const cell = reinterpret_cast<const char*>(&ring_.cells[(head_ + kAhead) % Ring::kCells]);
    for (std::size_t at = 0; at < sizeof(typename Ring::Value); at += kLine) __builtin_prefetch(cell + at);
  }

  // For a reader that trusts the writer. It is valid until `release`.
  const typename Ring::Value& next() { return ring_.cells[head_++ % Ring::kCells]; }
  // For one that does not: what has been checked must not change.
  void copy_next(void* out) {
    std::memcpy(out, &next(), sizeof(typename Ring::Value));
    // Or the compiler could read a field from the ring again, in place of the copy.
    asm volatile("" : : "r"(out) : "memory");
  }
  // Goes to a cell that has not been released.
  void rewind(std::uint32_t position) { head_ = position; }
  void release() { ring_.head.value.store(head_, std::memory_order_release); }

 private:
  Ring& ring_;
  std::uint32_t head_ = 0;
};

}  // namespace tagwire::ipc
