// The queue of unexpected messages, searched for the oldest one that a receive accepts.
#pragma once

#include <array>

#include <boost/intrusive/list.hpp>

#include "matching/keyed_queues.hpp"
#include "matching/pattern.hpp"
#include "matching/pool.hpp"

namespace tagwire::matching {

class Unexpected;

// A message's place in one index of its queue.
struct IndexEntry : QueueLink {
  Unexpected* message;
  IndexEntry* other;  // the same message's entry in another index
};

// The base of a message that came before its receive. Its owner keeps it alive while it is held.
class Unexpected {
 public:
  [[nodiscard]] bool held() const { return arrival_.is_linked(); }
  [[nodiscard]] Envelope envelope() const { return envelope_; }

 private:
  friend class UnexpectedQueue;
  boost::intrusive::list_member_hook<> arrival_;
  Envelope envelope_;
  IndexEntry* entries_ = nullptr;
};

struct AnyMessage {
  bool operator()(const Unexpected& /*message*/) const { return true; }
};

// Messages are listed in order of arrival. Each kind of pattern, which is an ignore mask with or without a
// source, has a hash index of the oldest messages. A search tries its index first. It then walks on from the
// end of the index, and adds each message that it passes. So a message is walked past once for each kind, and
// one that is received in its turn is never hashed. A walk that gets no index can still be done in parts.
//
// Searches add the messages that they walk past to `steps`.
class UnexpectedQueue {
 public:
  UnexpectedQueue(std::size_t capacity, std::uint64_t seed)
      : hashed_(capacity, seed), entries_(4 * capacity) {}

  [[nodiscard]] std::size_t size() const { return arrivals_.size(); }
  [[nodiscard]] Unexpected* oldest() { return arrivals_.empty() ? nullptr : &arrivals_.front(); }
  [[nodiscard]] const Unexpected* oldest() const { return arrivals_.empty() ? nullptr : &arrivals_.front(); }

  // Oldest first.
  template <class Visit>
  void for_each(Visit visit) {
    for (Unexpected& message : arrivals_) visit(message);
  }

  void push(Unexpected& message, Envelope envelope) {
    message.envelope_ = envelope;
    arrivals_.push_back(message);
  }

  void erase(Unexpected& message) {
    if (message.entries_ != nullptr) remove_entries(message);
    if (passed_ == &message) passed_ = before(message);
    arrivals_.erase(arrivals_.iterator_to(message));
  }

  void replace(Unexpected& message, Unexpected& successor) {
    successor.envelope_ = message.envelope_;
    successor.entries_ = std::exchange(message.entries_, nullptr);
    for (IndexEntry* entry = successor.entries_; entry != nullptr; entry = entry->other) {
      entry->message = &successor;
      if (Index& index = indexes_[number_in(entry->key.source)]; index.last == &message)
        index.last = &successor;
    }
    if (passed_ == &message) passed_ = &successor;
    arrivals_.insert(arrivals_.erase(arrivals_.iterator_to(message)), successor);
  }

  // The oldest that `wanted` accepts too. It is quick as long as that is the oldest for the pattern.
  template <class Wanted>
  [[nodiscard]] Unexpected* find(Pattern pattern, Wanted wanted, std::size_t& steps) {
    return size() == 0 ? nullptr : search(pattern, wanted, steps, SIZE_MAX);
  }

  // Does the walking that `find` would, until `steps` reaches `limit`. The next call for the same pattern
  // goes on from there.
  void prepare(Pattern pattern, std::size_t& steps, std::size_t limit) {
    if (!arrivals_.empty()) search(pattern, AnyMessage(), steps, limit);
  }

 private:
  struct Index {
    std::uint64_t ignore = 0;
    bool directed = false;
    Unexpected* last = nullptr;  // it has this message and all older ones; null while the index is free
  };

  // The first two indexes are kept for whole tags. The result is past the end if none is free.
  [[nodiscard]] std::size_t number_for(Pattern pattern) const {
    const bool directed = pattern.source != Source::any;
    if (pattern.ignore == 0) return directed ? 1 : 0;
    std::size_t free = indexes_.size();
    for (std::size_t number = 2; number < indexes_.size(); ++number) {
      const Index& index = indexes_[number];
      if (index.ignore == pattern.ignore && index.directed == directed) return number;
      if (index.last == nullptr) free = std::min(free, number);
    }
    return free;
  }

  template <class Wanted>
  [[gnu::noinline]] Unexpected* search(Pattern pattern, Wanted wanted, std::size_t& steps,
                                       std::size_t limit) {
    auto next = arrivals_.begin();
    if (pattern.accepts(next->envelope()) && wanted(*next)) return &*next;
    const std::size_t number = number_for(pattern);
    const bool resumes = passed_ != nullptr && pattern == passed_for_;
    if (resumes) next = std::next(arrivals_.iterator_to(*passed_));
    bool indexing = !resumes && number < indexes_.size();
    if (indexing && indexes_[number].last != nullptr) {
      QueueLink* const first =
          hashed_.front({pattern.tag & ~pattern.ignore, scope_of(number, pattern.source)});
      for (QueueLink* link = first; link != nullptr;
           link = link->next != first ? link->next : nullptr, ++steps) {
        if (Unexpected* message = static_cast<IndexEntry*>(link)->message; wanted(*message)) return message;
      }
      next = std::next(arrivals_.iterator_to(*indexes_[number].last));
    }
    for (; next != arrivals_.end() && steps < limit; ++next, ++steps) {
      if (pattern.accepts(next->envelope()) && wanted(*next)) return &*next;
      indexing = indexing && add_entry(number, pattern, *next);
      if (indexing) {
        steps += kStepsToIndex;
      } else if (limit != SIZE_MAX) {
        passed_ = &*next;
        passed_for_ = pattern;
      }
    }
    return nullptr;
  }

  Unexpected* before(Unexpected& message) {
    const auto place = arrivals_.iterator_to(message);
    return place != arrivals_.begin() ? &*std::prev(place) : nullptr;
  }

  // False if there is no room.
  bool add_entry(std::size_t number, Pattern pattern, Unexpected& message) {
    IndexEntry* const entry = Pages::scarce() ? nullptr : entries_.create();
    if (entry == nullptr) return false;
    const bool directed = pattern.source != Source::any;
    indexes_[number] = {pattern.ignore, directed, &message};
    entry->message = &message;
    entry->other = std::exchange(message.entries_, entry);
    hashed_.push(*entry, {message.envelope_.tag & ~pattern.ignore,
                          scope_of(number, directed ? message.envelope_.source : Source::any)});
    return true;
  }

  [[gnu::noinline]] void remove_entries(Unexpected& message) {
    while (message.entries_ != nullptr) {
      IndexEntry& entry = *std::exchange(message.entries_, message.entries_->other);
      if (Index& index = indexes_[number_in(entry.key.source)]; index.last == &message)
        index.last = before(message);
      hashed_.erase(entry);
      entries_.destroy(entry);
    }
  }

  using Hook =
      boost::intrusive::member_hook<Unexpected, boost::intrusive::list_member_hook<>, &Unexpected::arrival_>;
  static constexpr std::size_t kStepsToIndex = 8;

  boost::intrusive::list<Unexpected, Hook> arrivals_;
  KeyedQueues hashed_;
  Pool<IndexEntry> entries_;
  std::array<Index, 2 + kMaxMasks> indexes_;
  // No message up to this one is accepted by that pattern.
  Unexpected* passed_ = nullptr;
  Pattern passed_for_;
};

}  // namespace tagwire::matching
