#pragma once

#include "matching/keyed_queues.hpp"

namespace tagwire::base {

// A base class that lets an `Index` with the same `Role` find its object.
template <class Role>
struct Indexed : matching::QueueLink {};

// Finds objects by one or two numbers, without allocating.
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
    return static_cast<T*>(static_cast<Indexed<Role>*>(table_.front({key, scope})));
  }

 private:
  static Indexed<Role>& link_of(T& object) { return object; }

  matching::KeyedQueues table_;
};

}  // namespace tagwire::base
