// The queue of posted receives and targets, searched for the oldest one that accepts a message.
#pragma once

#include "matching/keyed_queues.hpp"
#include "matching/pattern.hpp"

namespace tagwire::matching {

// The base of anything that waits for a message. Its owner keeps it alive while it is posted.
class Posted : QueueLink {
 public:
  [[nodiscard]] bool posted() const { return queued(); }
  [[nodiscard]] Pattern pattern() const { return {key.tag, ignore_, Source{key.source}}; }

 private:
  friend class PostedQueue;
  std::uint64_t ignore_ = 0;
  std::uint64_t order_ = 0;
};

// Entries with a whole tag are hashed, and those with an ignore mask are listed. A search takes two
// look-ups, plus a step for each masked entry that is older than the best hashed one.
class PostedQueue {
 public:
  PostedQueue(std::size_t capacity, std::uint64_t seed) : exact_(capacity, seed) {
    masked_.next = masked_.prev = &masked_;
  }
  PostedQueue(const PostedQueue&) = delete;
  PostedQueue& operator=(const PostedQueue&) = delete;

  void push(Posted& entry, Pattern pattern) {
    entry.ignore_ = pattern.ignore;
    entry.order_ = next_order_++;
    const Key key{pattern.tag, static_cast<std::uint64_t>(pattern.source)};
    if (pattern.ignore != 0) {
      entry.key = key;
      return entry.link_before(masked_);
    }
    ++exact_count(pattern.source);
    exact_.push(entry, key);
  }

  void erase(Posted& entry) {
    if (entry.ignore_ != 0) return entry.unlink();
    --exact_count(Source{entry.key.source});
    exact_.erase(entry);
  }

  [[nodiscard]] Posted* find(Envelope message) const {
    Posted* best = directed_ == 0 ? nullptr : exact(message.tag, message.source);
    Posted* open = undirected_ == 0 ? nullptr : exact(message.tag, Source::any);
    if (open != nullptr && (best == nullptr || open->order_ < best->order_)) best = open;

    for (QueueLink* link = masked_.next; link != &masked_; link = link->next) {
      auto* entry = static_cast<Posted*>(link);
      if (best != nullptr && entry->order_ > best->order_) break;
      if (entry->pattern().accepts(message)) return entry;
    }
    return best;
  }

 private:
  [[nodiscard]] Posted* exact(std::uint64_t tag, Source source) const {
    return static_cast<Posted*>(exact_.front({tag, static_cast<std::uint64_t>(source)}));
  }
  std::size_t& exact_count(Source source) { return source == Source::any ? undirected_ : directed_; }

  KeyedQueues exact_;
  QueueLink masked_;
  std::size_t directed_ = 0;
  std::size_t undirected_ = 0;
  std::uint64_t next_order_ = 0;
};

}  // namespace tagwire::matching
