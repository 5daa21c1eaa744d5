// The provider's record of an operation in flight, the pool of such records, and `iovec` conversion.
#pragma once

#include <deque>
#include <vector>

#include "apps/libfabric/offer.hpp"

namespace tagwire::fabric {

class MemoryRegion;

// What is kept of an operation until its last completion. Its address is the engine's `context`.
struct Posting {
  using Copy = std::array<std::byte, kInjectSize>;

  void* context = nullptr;
  std::uint64_t flags = 0;  // of its entry
  std::byte* buffer = nullptr;
  std::size_t size = 0;
  Operation operation{};  // false once it has ended
  Copy* copy = nullptr;
  bool reports = false;         // its success too
  bool injected = false;        // a message with no context
  Status failure = Status::ok;  // why the provider has cancelled it
  Address source{};             // of a receive

  bool dropped = false;  // it gets no entry: a multi-receive buffer that is back already, or a failed inject
  MemoryRegion* region = nullptr;
  std::uint64_t vouches_below = 0;  // for the commits with lower numbers
  // Of a multi-receive buffer.
  std::size_t min_free = 0;
  std::size_t filled = 0;
  std::size_t extent = 0;

  [[nodiscard]] std::uint64_t id() const { return reinterpret_cast<std::uintptr_t>(this); }
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  static Posting& of(const Completion& done) { return *reinterpret_cast<Posting*>(done.context); }
};

// Objects that stay in place and are used again, so a steady load allocates nothing. The engine's limits
// bound their number.
template <class T>
class Recycler {
 public:
  T& take() {
    if (free_.empty()) return all.emplace_back();
    T& object = *free_.back();
    free_.pop_back();
    return object;
  }
  void give_back(T& object) { free_.push_back(&object); }

  std::deque<T> all;

 private:
  std::vector<T*> free_;
};

// An `iovec` list as the engine takes it.
template <class Byte>
class Segments {
 public:
  explicit Segments(std::span<const iovec> list) : count_(std::max<std::size_t>(list.size(), 1)) {
    new (room_.data()) std::span<Byte>();
    for (std::size_t index = 0; index < list.size(); ++index) {
      new (&room_[index * sizeof(std::span<Byte>)])
          std::span<Byte>(static_cast<Byte*>(list[index].iov_base), list[index].iov_len);
      size += list[index].iov_len;
    }
  }
  [[nodiscard]] std::span<const std::span<Byte>> list() const {
    return {std::launder(reinterpret_cast<const std::span<Byte>*>(room_.data())), count_};
  }

  std::size_t size = 0;

 private:
  std::size_t count_;
  // Not an array of spans, which would all be zeroed for each call.
  alignas(std::span<Byte>) std::array<std::byte, kMaxSegments * sizeof(std::span<Byte>)> room_;
};

}  // namespace tagwire::fabric
