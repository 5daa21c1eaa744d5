// An endpoint's completion queue.
#pragma once

#include <memory>

#include "engine/base/answer.hpp"

namespace tagwire::ops {

// Completions that wait to be reaped. Room is reserved when an operation is accepted, so ending one
// cannot fail.
class CompletionQueue {
 public:
  explicit CompletionQueue(std::size_t capacity)
      : ring_(std::make_unique_for_overwrite<tw_completion[]>(capacity)), capacity_(capacity) {}

  [[nodiscard]] bool has_room(std::size_t count = 1) const { return reserved_ + count <= capacity_; }
  [[nodiscard]] std::size_t reserved() const { return reserved_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  void reserve() { ++reserved_; }
  void unreserve() { --reserved_; }

  // Uses up one reservation. Inlined, so that the fields are written straight to the ring.
  [[gnu::always_inline]] void push(const Completion& completion) { push_c(base::to_c(completion)); }
  [[gnu::always_inline]] void push_c(tw_completion completion) {
    ring_[wrapped(head_ + size_++)] = completion;
  }

  [[nodiscard]] const tw_completion& front() const { return ring_[head_]; }
  void drop_front(std::size_t count = 1) {
    reserved_ -= count;
    size_ -= count;
    // Starting over keeps a queue that is drained often within a few cache lines.
    head_ = size_ == 0 ? 0 : wrapped(head_ + count);
  }

  std::size_t pop(std::span<tw_completion> out) {
    const std::size_t count = std::min(out.size(), size_);
    const tw_completion* const end = ring_.get() + capacity_;
    for (const tw_completion* next = &front(); tw_completion & completion : out.first(count)) {
      completion = *next;
      if (++next == end) [[unlikely]]
        next = ring_.get();
    }
    drop_front(count);
    return count;
  }

 private:
  [[nodiscard]] std::size_t wrapped(std::size_t index) const {
    return index < capacity_ ? index : index - capacity_;
  }

  std::unique_ptr<tw_completion[]> ring_;
  std::size_t capacity_;
  std::size_t head_ = 0;
  std::size_t size_ = 0;
  std::size_t reserved_ = 0;
};

}  // namespace tagwire::ops
