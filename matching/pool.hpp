// A pool of up to a fixed number of objects, which are created and destroyed without the heap.
#pragma once

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <utility>

#include "matching/pages.hpp"

namespace tagwire::matching {

// It maps a block of slots at a time, when it first holds that many objects, and keeps it. So a generous
// limit costs nothing, and a steady load makes no system call. The slot freed last is used next, while it is
// still in the cache.
template <class T>
class Pool {
 public:
  // A handle fits in this many bits, which leaves its holder some to mark the pool with.
  static constexpr unsigned kHandleBits = 60;
  static constexpr std::size_t kMaxCapacity = std::size_t{1} << (kHandleBits - 32);

  explicit Pool(std::size_t capacity)
      : blocks_(std::make_unique_for_overwrite<Slot*[]>((capacity / kPerBlock) + 1)), capacity_(capacity) {
    blocks_[0] = reinterpret_cast<Slot*>(Pages::take_first(kBlockBytes));
  }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    for_each([this](T& object) { destroy(object); });
    for (std::size_t block = 0; block == 0 || block * kPerBlock < touched_; ++block) {
      ASAN_UNPOISON_MEMORY_REGION(blocks_[block], kBlockBytes);
      Pages::give_back(blocks_[block], kBlockBytes);
    }
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t available() const { return capacity_ - size_; }

  // Null when the pool is full.
  template <class... Args>
  T* create(Args&&... args) {
    Slot* slot = free_;
    if (slot != nullptr) {
      free_ = slot->next_free;
      slot->age();
    } else if (slot = touch_slot(); slot == nullptr) {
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
    slot->age();
    slot->next_free = std::exchange(free_, slot);
    --size_;
  }

  // A number that finds this object, and never the next one in its slot. It is not 0.
  [[nodiscard]] std::uint64_t handle_of(T& object) const { return slot_of(object)->handle; }

  [[nodiscard]] T* find(std::uint64_t handle) const {
    const std::uint64_t index = handle >> 32;
    if (index >= touched_ || slot_at(index).handle != handle) return nullptr;
    return object_in(slot_at(index));
  }

  // For a holder that has no room for a whole handle, and knows that the object lives.
  [[nodiscard]] std::uint32_t index_of(T& object) const {
    return static_cast<std::uint32_t>(handle_of(object) >> 32);
  }
  [[nodiscard]] T* at(std::size_t index) const {
    return index < touched_ ? object_in(slot_at(index)) : nullptr;
  }
  [[nodiscard]] std::size_t extent() const { return touched_; }

  // `visit` may destroy any object.
  template <class Visit>
  void for_each(Visit visit) {
    for (std::size_t index = 0; index < touched_; ++index) {
      if (T* object = object_in(slot_at(index))) visit(*object);
    }
  }

 private:
  struct Slot {
    alignas(T) std::byte storage[sizeof(T)];
    Slot* next_free;
    // Its index, and below that a generation, which is odd while it holds an object. It is written whole,
    // since reading it right after a store to one half would stall.
    std::uint64_t handle;

    void age() { handle = (handle >> 32 << 32) | static_cast<std::uint32_t>(handle + 1); }
  };

  static constexpr std::size_t kPerBlock =
      std::bit_floor(std::max<std::size_t>((512 << 10) / sizeof(Slot), 1));
  static constexpr std::size_t kBlockBytes =
      (kPerBlock * sizeof(Slot) + Pages::kSize - 1) / Pages::kSize * Pages::kSize;

  [[nodiscard]] Slot& slot_at(std::size_t index) const {
    return blocks_[index / kPerBlock][index % kPerBlock];
  }

  // A slot that has never been used, or null.
  [[gnu::noinline]] Slot* touch_slot() {
    if (touched_ == capacity_) return nullptr;
    if (touched_ > 0 && touched_ % kPerBlock == 0) {
      std::byte* const block = Pages::take_more(kBlockBytes);
      if (block == nullptr) return nullptr;
      blocks_[touched_ / kPerBlock] = reinterpret_cast<Slot*>(block);
    }
    Slot& slot = slot_at(touched_);
    slot.handle = (std::uint64_t{touched_++} << 32) | 1;
    return &slot;
  }

  static Slot* slot_of(T& object) { return reinterpret_cast<Slot*>(&object); }
  static T* object_in(Slot& slot) {
    return slot.handle % 2 == 1 ? std::launder(reinterpret_cast<T*>(slot.storage)) : nullptr;
  }

  std::unique_ptr<Slot*[]> blocks_;
  Slot* free_ = nullptr;
  std::size_t capacity_;
  std::size_t touched_ = 0;
  std::size_t size_ = 0;
};

}  // namespace tagwire::matching
