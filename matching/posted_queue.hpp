// The queue of posted receives and targets, searched for the oldest one that accepts a message.
#pragma once

#include <array>

#include "matching/keyed_queues.hpp"
#include "matching/pattern.hpp"

namespace tagwire::matching {

// The base of anything that waits for a message. Its owner keeps it alive while it is posted.
class Posted : QueueLink {
 public:
  [[nodiscard]] bool posted() const { return queued(); }
  [[nodiscard]] Pattern pattern() const { return {key.tag, ignore_, source_in(key.source)}; }
  // It is lower for one that was posted earlier.
  [[nodiscard]] std::uint64_t order() const { return order_; }

 private:
  friend class PostedQueue;
  std::uint64_t ignore_ = 0;
  std::uint64_t order_ = 0;
};

// Entries are hashed by the tag bits that they compare. Real programs use few ignore masks, so a search looks
// the message up once for each mask in use, and takes the oldest entry that it finds. Entries with any mask
// beyond the first `kMaxMasks` go on a list, which a search walks.
class PostedQueue {
 public:
  PostedQueue(std::size_t capacity, std::uint64_t seed) : hashed_(capacity, seed) {
    listed_.next = listed_.prev = &listed_;
  }
  PostedQueue(const PostedQueue&) = delete;
  PostedQueue& operator=(const PostedQueue&) = delete;

  void push(Posted& entry, Pattern pattern) {
    entry.ignore_ = pattern.ignore;
    entry.order_ = next_order_++;
    if (pattern.ignore != 0) return push_masked(entry, pattern);
    ++masks_[0].entries_for(pattern.source);
    hashed_.push(entry, {pattern.tag, scope_of(0, pattern.source)});
  }

  void erase(Posted& entry) {
    if (entry.ignore_ != 0) return erase_masked(entry);
    --masks_[0].entries_for(Source{entry.key.source});
    hashed_.erase(entry);
  }

  // Adds the entries that it had to walk past to `steps`.
  [[nodiscard]] Posted* find(Envelope message, std::size_t& steps) const {
    if (masked_ != 0) return find_masked(message, steps);
    return look_up(0, message, nullptr);
  }

  // When it is crowded, searches for a burst of one source's tags are quicker after `prefetch`.
  [[nodiscard]] bool crowded() const { return hashed_.crowded(); }
  void prefetch(std::span<const std::uint64_t> tags, Source source) const {
    for (std::size_t number = 0; number < masks_end_; ++number) {
      const Mask& mask = masks_[number];
      if (mask.directed > 0) hashed_.prefetch(tags, mask.ignore, scope_of(number, source));
      if (mask.undirected > 0) hashed_.prefetch(tags, mask.ignore, scope_of(number, Source::any));
    }
  }

  // Whether a search may have to walk.
  [[nodiscard]] bool walks() const { return listed_.next != &listed_; }

  // Does the walking that `find` would, and is false if `steps` reaches `limit` first. The next call for the
  // same message goes on from there.
  bool prepare(Envelope message, std::size_t& steps, std::size_t limit) {
    passed_ = walk(message, oldest_hashed(message), steps, limit);
    passed_for_ = message;
    return steps < limit;
  }

 private:
  static constexpr std::size_t kListed = kMaxMasks + 1;

  struct Mask {
    std::uint64_t ignore = 0;
    std::size_t directed = 0;
    std::size_t undirected = 0;

    std::size_t& entries_for(Source source) { return source == Source::any ? undirected : directed; }
    [[nodiscard]] bool in_use() const { return directed + undirected > 0; }
  };

  // The older of `best` and the oldest entry with this mask that accepts the message.
  [[gnu::always_inline]] Posted* look_up(std::size_t number, Envelope message, Posted* best) const {
    const Mask& mask = masks_[number];
    const std::uint64_t tag = number == 0 ? message.tag : message.tag & ~mask.ignore;
    const auto consider = [&](Source source) {
      auto* const found = static_cast<Posted*>(hashed_.front({tag, scope_of(number, source)}));
      if (found != nullptr && (best == nullptr || found->order_ < best->order_)) best = found;
    };
    if (mask.directed > 0) consider(message.source);
    if (mask.undirected > 0) consider(Source::any);
    return best;
  }

  [[nodiscard]] Posted* oldest_hashed(Envelope message) const {
    Posted* best = nullptr;
    for (std::size_t number = 0; number < masks_end_; ++number) best = look_up(number, message, best);
    return best;
  }

  // Returns the link before the first listed entry that accepts the message, or is younger than `best`.
  const QueueLink* walk(Envelope message, const Posted* best, std::size_t& steps, std::size_t limit) const {
    const QueueLink* link = message == passed_for_ ? passed_ : &listed_;
    for (; link->next != &listed_ && steps < limit; link = link->next, ++steps) {
      const auto* entry = static_cast<const Posted*>(link->next);
      if ((best != nullptr && entry->order_ > best->order_) || entry->pattern().accepts(message)) break;
    }
    return link;
  }

  [[gnu::noinline]] Posted* find_masked(Envelope message, std::size_t& steps) const {
    Posted* const best = oldest_hashed(message);
    QueueLink* const link = walk(message, best, steps, SIZE_MAX)->next;
    if (link == &listed_) return best;
    auto* const entry = static_cast<Posted*>(link);
    return best != nullptr && entry->order_ > best->order_ ? best : entry;
  }

  [[gnu::noinline]] void push_masked(Posted& entry, Pattern pattern) {
    ++masked_;
    const std::size_t number = number_for(pattern.ignore);
    const Key key{pattern.tag & ~pattern.ignore, scope_of(number, pattern.source)};
    if (number == kListed) {
      entry.key = key;
      return entry.link_before(listed_);
    }
    masks_[number].ignore = pattern.ignore;
    ++masks_[number].entries_for(pattern.source);
    masks_end_ = std::max(masks_end_, number + 1);
    hashed_.push(entry, key);
  }

  [[gnu::noinline]] void erase_masked(Posted& entry) {
    --masked_;
    const std::size_t number = number_in(entry.key.source);
    if (passed_ == &entry) passed_ = entry.prev;
    if (number == kListed) return entry.unlink();
    --masks_[number].entries_for(source_in(entry.key.source));
    while (masks_end_ > 1 && !masks_[masks_end_ - 1].in_use()) --masks_end_;
    hashed_.erase(entry);
  }

  // The number that the mask has, or else a free one, or else `kListed`.
  [[nodiscard]] std::size_t number_for(std::uint64_t ignore) const {
    std::size_t free = masks_end_;
    for (std::size_t number = 1; number < masks_end_; ++number) {
      if (masks_[number].ignore == ignore) return number;
      if (!masks_[number].in_use()) free = std::min(free, number);
    }
    return free;
  }

  KeyedQueues hashed_;
  std::size_t masked_ = 0;  // entries with any ignore mask
  std::uint64_t next_order_ = 0;
  std::array<Mask, kListed> masks_;  // by number; the first is for whole tags
  std::size_t masks_end_ = 1;        // none from here on is in use
  QueueLink listed_;
  // No listed entry up to this one accepts that message.
  const QueueLink* passed_ = &listed_;
  Envelope passed_for_;
};

}  // namespace tagwire::matching
