// An intrusive hash table that keeps a FIFO queue for each key.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <span>
#include <utility>

namespace tagwire::matching {

struct Key {
  std::uint64_t tag;
  std::uint64_t source;
  bool operator==(const Key&) const = default;
};

// Embedded in whatever is queued. `next` and `prev` form a ring of the entries that share a key.
struct QueueLink {
  QueueLink* next = nullptr;
  // These are set only while it is queued.
  QueueLink* prev;
  Key key;
  QueueLink* next_key;
  QueueLink** chained_at;  // what points to it in its bucket's chain, while it is the oldest of its key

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

// Only the oldest entry of a key is chained in its bucket, so 100,000 entries under one key cost a
// colliding key one step. Boost's unordered_multiset has that property but does not keep equal keys in
// order. The buckets are reserved for its owner's limit, and it uses only as many as it has needed so far,
// which keeps them in the cache.
class KeyedQueues {
 public:
  static constexpr std::size_t kMaxPrefetch = 32;

  // `seed` is secret where peers choose the keys, so that they cannot aim at one bucket.
  KeyedQueues(std::size_t capacity, std::uint64_t seed)
      : most_(std::bit_ceil(std::max<std::size_t>(capacity, kRun))),
        mask_(std::min(most_, kFirstBuckets) - 1),
        seed_(seed),
        buckets_(static_cast<Bucket*>(std::calloc(most_, sizeof(Bucket)))) {
    if (!buckets_) throw std::bad_alloc();
  }

  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] std::size_t size() const { return size_; }

  // The oldest entry with this key, or null.
  [[nodiscard]] QueueLink* front(Key key) const { return slot_of(key); }

  // Whether it is too large for a core's own cache.
  [[nodiscard]] bool crowded() const { return size_ > kCrowd; }

  // A look-up in a crowded table waits for its bucket, then for the entry, and then for the entry's
  // neighbour. This takes each step for up to `kMaxPrefetch` tags, so that their waits overlap.
  void prefetch(std::span<const std::uint64_t> tags, std::uint64_t ignore, std::uint64_t source) const {
    // GCC drops the call of a function that does nothing but prefetch.
    asm volatile("");
    std::array<const Bucket*, kMaxPrefetch> room;
    const std::span buckets = std::span(room).first(std::min(tags.size(), room.size()));
    const auto load = [](const QueueLink* link) {
      if (link == nullptr) return;
      __builtin_prefetch(link);
      __builtin_prefetch(link + 1);
    };
    for (std::size_t index = 0; index < buckets.size(); ++index)
      __builtin_prefetch(buckets[index] = &bucket_of({tags[index] & ~ignore, source}));
    for (const Bucket* bucket : buckets) load(bucket->first);
    for (const Bucket* bucket : buckets) load(bucket->first != nullptr ? bucket->first->next_key : nullptr);
  }

  void push(QueueLink& link, Key key) {
    link.key = key;
    if (++size_ > grow_above_) [[unlikely]]
      grow();
    QueueLink*& oldest = slot_of(key);
    if (oldest != nullptr) {
      link.chained_at = nullptr;
      return link.link_before(*oldest);
    }
    link.next = link.prev = &link;
    chain(link, oldest, nullptr);
  }

  void erase(QueueLink& link) {
    --size_;
    if (link.next == &link) {
      *link.chained_at = link.next_key;
      if (link.next_key != nullptr) link.next_key->chained_at = link.chained_at;
      link.next = nullptr;
      return;
    }
    if (link.chained_at != nullptr) chain(*link.next, *link.chained_at, link.next_key);
    link.unlink();
  }

 private:
  // Tags and operation numbers often count upwards. Each run of this many shares a few cache lines.
  static constexpr std::uint64_t kRun = 64;
  static constexpr std::size_t kFirstBuckets = 256;
  static constexpr std::size_t kCrowd = 4096;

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

  static void chain(QueueLink& link, QueueLink*& at, QueueLink* rest) {
    link.next_key = rest;
    link.chained_at = &at;
    at = &link;
    if (rest != nullptr) rest->chained_at = &link.next_key;
  }

  // For the present number of buckets.
  [[nodiscard]] std::size_t most_entries() const { return mask_ + 1 < most_ ? mask_ / 2 : SIZE_MAX; }

  [[gnu::noinline]] void grow() {
    const std::size_t before = mask_ + 1;
    mask_ = (2 * before) - 1;
    grow_above_ = most_entries();
    for (std::size_t bucket = 0; bucket < before; ++bucket) {
      for (QueueLink* rest = std::exchange(buckets_.get()[bucket].first, nullptr); rest != nullptr;) {
        QueueLink& link = *std::exchange(rest, rest->next_key);
        chain(link, slot_of(link.key), nullptr);
      }
    }
  }

  [[nodiscard]] Bucket& bucket_of(Key key) const {
    const std::uint64_t mixed = fold((key.tag / kRun) ^ seed_, 0x9e3779b97f4a7c15);
    const std::uint64_t hash = fold(mixed ^ key.source, 0xd6e8feb86659fd93) + (key.tag % kRun);
    return buckets_.get()[hash & mask_];
  }

  [[nodiscard]] QueueLink*& slot_of(Key key) const {
    QueueLink** slot = &bucket_of(key).first;
    while (*slot != nullptr && (*slot)->key != key) slot = &(*slot)->next_key;
    return *slot;
  }

  std::size_t most_;
  std::size_t mask_;
  std::size_t grow_above_ = most_entries();
  std::uint64_t seed_;
  std::size_t size_ = 0;
  std::unique_ptr<Bucket, Free> buckets_;
};

}  // namespace tagwire::matching
