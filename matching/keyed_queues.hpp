#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>

namespace tagwire::matching {

struct Key {
  std::uint64_t tag = 0;
  std::uint64_t source = 0;
  bool operator==(const Key&) const = default;
};

// Embedded in whatever is queued. `next` and `prev` form a ring of the entries that share a key.
struct QueueLink {
  Key key;
  QueueLink* next_key = nullptr;
  QueueLink* next = nullptr;
  QueueLink* prev = nullptr;

  [[nodiscard]] bool queued() const { return next != nullptr; }

  void link_before(QueueLink& other) {
    next = &other;
    prev = other.prev;
    prev->next = this;
    other.prev = this;
  }

  void unlink() {
    prev->next = next;
    next->prev = prev;
    next = prev = nullptr;
  }
};

// An intrusive hash table with a FIFO for each key.
//
// Only the oldest entry of a key is chained in its bucket, so 100,000 entries under one key cost a
// colliding key one step. Boost's unordered_multiset has that property but does not keep equal keys in
// order. The table never grows: it is sized for its owner's limit, and untouched buckets cost no memory.
class KeyedQueues {
 public:
  // `seed` is secret where peers choose the keys, so that they cannot aim at one bucket.
  KeyedQueues(std::size_t capacity, std::uint64_t seed)
      : mask_(std::bit_ceil(std::max<std::size_t>(capacity, kRun)) - 1),
        seed_(seed),
        buckets_(static_cast<Bucket*>(std::calloc(mask_ + 1, sizeof(Bucket)))) {
    if (!buckets_) throw std::bad_alloc();
  }

  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] std::size_t size() const { return size_; }

  // The oldest entry with this key, or null.
  [[nodiscard]] QueueLink* front(Key key) const { return empty() ? nullptr : slot_of(key); }

  void push(QueueLink& link, Key key) {
    link.key = key;
    ++size_;
    QueueLink*& oldest = slot_of(key);
    if (oldest != nullptr) return link.link_before(*oldest);
    link.next_key = nullptr;
    link.next = link.prev = oldest = &link;
  }

  void erase(QueueLink& link) {
    --size_;
    QueueLink*& oldest = slot_of(link.key);
    if (link.next == &link) {
      oldest = link.next_key;
    } else if (oldest == &link) {
      link.next->next_key = link.next_key;
      oldest = link.next;
    }
    link.unlink();
  }

 private:
  // Tags and operation numbers often count upwards. Each run of this many shares a few cache lines.
  static constexpr std::uint64_t kRun = 64;

  struct Bucket {
    QueueLink* first;
  };
  struct Free {
    void operator()(Bucket* buckets) const { std::free(buckets); }
  };

  static std::uint64_t fold(std::uint64_t a, std::uint64_t b) {
    const __uint128_t product = static_cast<__uint128_t>(a) * b;
    return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
  }

  [[nodiscard]] QueueLink*& slot_of(Key key) const {
    const std::uint64_t mixed = fold((key.tag / kRun) ^ seed_, 0x9e3779b97f4a7c15);
    const std::uint64_t hash = fold(mixed ^ key.source, 0xd6e8feb86659fd93) + (key.tag % kRun);
    QueueLink** slot = &buckets_.get()[hash & mask_].first;
    while (*slot != nullptr && (*slot)->key != key) slot = &(*slot)->next_key;
    return *slot;
  }

  std::size_t mask_;
  std::uint64_t seed_;
  std::size_t size_ = 0;
  std::unique_ptr<Bucket, Free> buckets_;
};

}  // namespace tagwire::matching
