// A pool of a fixed number of objects, which are created and destroyed without the heap.
#pragma once

#include <sanitizer/asan_interface.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

namespace tagwire::base {

// The memory is reserved at once and first touched when it is needed, so a generous limit costs address
// space only. The slot freed last is used next, while it is still in the cache.
template <class T>
class Pool {
 public:
  // A handle fits in this many bits, which leaves its holder some to mark the pool with.
  static constexpr unsigned kHandleBits = 60;
  static constexpr std::size_t kMaxCapacity = std::size_t{1} << (kHandleBits - 32);

  explicit Pool(std::size_t capacity)
      : slots_(std::make_unique_for_overwrite<Slot[]>(capacity)), capacity_(capacity) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    for_each([this](T& object) { destroy(object); });
    ASAN_UNPOISON_MEMORY_REGION(slots_.get(), touched_ * sizeof(Slot));
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t available() const { return capacity_ - size_; }

  // Null when the pool is full.
  template <class... Args>
  T* create(Args&&... args) {
    Slot* slot = free_;
    if (slot != nullptr) {
      free_ = slot->next_free;
      ++slot->generation;
    } else if (touched_ < capacity_) {
      slot = &slots_[touched_];
      slot->index = static_cast<std::uint32_t>(touched_++);
      slot->generation = 1;
    } else {
      return nullptr;
    }
    ++size_;
    ASAN_UNPOISON_MEMORY_REGION(slot->storage, sizeof(T));
    // Without parentheses, so that members which have no initialiser are not zeroed.
    if constexpr (sizeof...(Args) == 0) {
      return new (slot->storage) T;
    } else {
      return new (slot->storage) T(std::forward<Args>(args)...);
    }
  }

  void destroy(T& object) {
    Slot* slot = slot_of(object);
    object.~T();
    ASAN_POISON_MEMORY_REGION(slot->storage, sizeof(T));
    ++slot->generation;
    slot->next_free = std::exchange(free_, slot);
    --size_;
  }

  // A number that finds this object, and never the next one in its slot. It is not 0.
  [[nodiscard]] std::uint64_t handle_of(T& object) const {
    const Slot* slot = slot_of(object);
    return (std::uint64_t{slot->index} << 32) | slot->generation;
  }

  [[nodiscard]] T* find(std::uint64_t handle) const {
    const std::uint64_t index = handle >> 32;
    if (index >= touched_ || slots_[index].generation != static_cast<std::uint32_t>(handle)) return nullptr;
    return object_in(slots_[index]);
  }

  // For a holder that has no room for a whole handle, and knows that the object lives.
  [[nodiscard]] std::uint32_t index_of(T& object) const { return slot_of(object)->index; }
  [[nodiscard]] T* at(std::size_t index) const {
    return index < touched_ ? object_in(slots_[index]) : nullptr;
  }
  [[nodiscard]] std::size_t extent() const { return touched_; }

  // `visit` may destroy any object.
  template <class Visit>
  void for_each(Visit visit) {
    for (std::size_t index = 0; index < touched_; ++index) {
      if (T* object = object_in(slots_[index])) visit(*object);
    }
  }

 private:
  struct Slot {
    alignas(T) std::byte storage[sizeof(T)];
    Slot* next_free;
    std::uint32_t generation;  // odd while the slot holds an object
    std::uint32_t index;       // its own, which saves a division
  };

  static Slot* slot_of(T& object) { return reinterpret_cast<Slot*>(&object); }
  static T* object_in(Slot& slot) {
    return slot.generation % 2 == 1 ? std::launder(reinterpret_cast<T*>(slot.storage)) : nullptr;
  }

  std::unique_ptr<Slot[]> slots_;
  Slot* free_ = nullptr;
  std::size_t capacity_;
  std::size_t touched_ = 0;
  std::size_t size_ = 0;
};

}  // namespace tagwire::base
