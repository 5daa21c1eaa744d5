#pragma once

#include "engine/backends/queued/bounce/bounce_pool.hpp"
#include "engine/ops/memory.hpp"

namespace tagwire::backends {

// An operation, from its call to its last completion.
struct Entry {
  std::uint64_t context;
  Peer peer;
  Tag tag;
  std::uint32_t position;  // of its work
  Kind kind;               // of its last completion
  std::uint8_t completions;
  bool holds_scratch;     // in the engine
  bool released = false;  // the caller's buffer is not to be touched again
  ops::Memory own{};      // these two are empty unless the buffer is copied
  Bytes copy{};
};

// The operations that an endpoint has under way, and the copies of their buffers. It keeps the limits that
// the engine would, so that a call can be told to try again.
class PendingOps {
 public:
  PendingOps(std::size_t max_operations, SharedHeap* heap)
      : max_completions_(max_operations),
        max_scratch_(std::min(max_operations, ops::kMaxScratch)),
        window_(heap != nullptr ? heap->window() : ipc::Window()),
        copies_(heap),
        lists_(max_scratch_),
        entries_(max_operations) {}
  ~PendingOps() {
    entries_.for_each([this](Entry& entry) { close(entry); });
  }

  [[nodiscard]] bool has_room(std::size_t completions, bool scratch) const {
    return completions_ + completions <= max_completions_ && (!scratch || scratch_ < max_scratch_);
  }
  [[nodiscard]] bool empty() const { return completions_ == 0; }

  // A source is copied at its call, and a read's copy comes home when it is reaped. So behind a fence, memory
  // that such a read has yet to fill cannot be used as the engine would.
  template <class Byte>
  [[nodiscard]] bool awaits_fetch(const BasicBuffers<Byte>& buffers, bool fence) {
    return copied_fetches_ > 0 && (fence || fenced_) &&
           std::ranges::any_of(buffers.segments(), [this](ConstBytes run) { return is_being_fetched(run); });
  }

  Entry& open(const Entry& entry, bool fence) {
    completions_ += entry.completions;
    scratch_ += entry.holds_scratch ? 1 : 0;
    if (fence && copied_fetches_ > 0) fenced_ = true;
    return *entries_.create(entry);
  }

  // Gives the entry room for `times` its buffers.
  template <class Byte>
  Status add_copy(Entry& entry, const BasicBuffers<Byte>& buffers, std::size_t times) {
    if (const Status status = entry.own.attach(buffers, lists_); status != Status::ok) return status;
    const std::size_t size = times * entry.own.size();
    std::byte* const start = copies_.take(size);
    if (start == nullptr)
      return passing_copies_ > 0 && copies_.could_hold(size) ? Status::try_again : Status::overloaded;
    entry.copy = {start, size};
    passing_copies_ += sends_data(entry.kind) || fetches(entry.kind) ? 1 : 0;
    copied_fetches_ += fetches(entry.kind) ? 1 : 0;
    return Status::ok;
  }

  // Copies a source's ordinary segments for the engine, which reads the shared ones in place.
  void fill_copy(const Entry& entry) const {
    for_each_copied(entry, 0, entry.own.size(),
                    [](Bytes own, Bytes copy) { std::ranges::copy(own, copy.begin()); });
  }
  // Copies what has arrived in a range to the caller's ordinary segments.
  void empty_copy(const Entry& entry, std::size_t offset, std::size_t size) const {
    for_each_copied(entry, offset, size, [](Bytes own, Bytes copy) { std::ranges::copy(copy, own.begin()); });
  }

  void close(Entry& entry) {
    completions_ -= entry.completions;
    scratch_ -= entry.holds_scratch ? 1 : 0;
    if (!entry.copy.empty()) {
      copies_.give_back(entry.copy);
      passing_copies_ -= sends_data(entry.kind) || fetches(entry.kind) ? 1 : 0;
      if (fetches(entry.kind) && --copied_fetches_ == 0) fenced_ = false;
    }
    entry.own.release(lists_);
    entries_.destroy(entry);
  }

  [[nodiscard]] base::Pool<Entry>& entries() { return entries_; }

 private:
  static bool sends_data(Kind kind) { return kind == Kind::send || kind == Kind::write; }
  static bool fetches(Kind kind) { return kind == Kind::read || kind == Kind::atomic; }

  template <class Visit>
  void for_each_copied(const Entry& entry, std::size_t offset, std::size_t size, Visit visit) const {
    entry.own.for_each_run(offset, size, [&](Bytes own) {
      if (!window_.reaches(own)) visit(own, entry.copy.subspan(offset, own.size()));
      offset += own.size();
    });
  }

  bool is_being_fetched(ConstBytes run) {
    bool overlaps = false;
    entries_.for_each([&](const Entry& other) {
      if (!fetches(other.kind)) return;
      for_each_copied(other, 0, other.own.size(), [&](ConstBytes sink, ConstBytes /*copy*/) {
        overlaps |= run.data() < sink.data() + sink.size() && sink.data() < run.data() + run.size();
      });
    });
    return overlaps;
  }

  std::size_t max_completions_;
  std::size_t max_scratch_;
  std::size_t completions_ = 0;
  std::size_t scratch_ = 0;
  std::size_t passing_copies_ = 0;  // whose operations end by themselves, so that it is worth trying again
  std::size_t copied_fetches_ = 0;
  bool fenced_ = false;  // behind one of those
  ipc::Window window_;
  BouncePool copies_;
  ops::ScratchPool lists_;
  base::Pool<Entry> entries_;
};

}  // namespace tagwire::backends
