// Intrusive hash indexes, which find objects by one or two numbers without allocating.
#pragma once

#include "matching/keyed_queues.hpp"

namespace tagwire::base {

// A base class that lets an `Index` with the same `Role` find its object.
template <class Role>
struct Indexed : matching::QueueLink {};

template <class T, class Role>
class Index {
 public:
  Index(std::size_t capacity, std::uint64_t seed) : table_(capacity, seed) {}

  void insert(T& object, std::uint64_t key, std::uint64_t scope = 0) {
    table_.push(link_of(object), {key, scope});
  }

  // False if the object was not in the index.
  bool erase(T& object) {
    if (!link_of(object).queued()) return false;
    table_.erase(link_of(object));
    return true;
  }

  [[nodiscard]] T* find(std::uint64_t key, std::uint64_t scope = 0) const {
    if (table_.empty()) return nullptr;
    return static_cast<T*>(static_cast<Indexed<Role>*>(table_.front({key, scope})));
  }

 private:
  static Indexed<Role>& link_of(T& object) { return object; }

  matching::KeyedQueues table_;
};

// An `Index` with unique keys, for look-ups that mostly repeat the one before.
template <class T, class Role>
class CachedIndex : Index<T, Role> {
 public:
  using Index<T, Role>::Index;

  void insert(T& object, std::uint64_t key) { Index<T, Role>::insert(object, key); }

  bool erase(T& object) {
    if (last_ == &object) last_ = nullptr;
    return Index<T, Role>::erase(object);
  }

  [[nodiscard]] T* find(std::uint64_t key) const {
    if (last_ != nullptr && last_key_ == key) return last_;
    last_key_ = key;
    return last_ = Index<T, Role>::find(key);
  }

 private:
  mutable T* last_ = nullptr;
  mutable std::uint64_t last_key_ = 0;
};

}  // namespace tagwire::base
