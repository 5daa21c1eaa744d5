// The client's record of the operations that an endpoint has under way, and of their bounce buffers.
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
  bool has_payload;
  bool released = false;  // the caller's buffer is not to be touched again
  ops::Memory own{};      // the caller's buffers; this and `copy` are empty unless they are bounced
  Bytes copy{};
};

class PendingOps {
 public:
  // Without a heap, the engine reaches all of this process's memory.
  PendingOps(std::size_t max_operations, SharedHeap* heap)
      : max_completions_(max_operations),
        window_(heap != nullptr ? heap->window() : ipc::Window()),
        copies_(heap),
        lists_(std::min(max_operations, ops::kMaxScratch)),
        entries_(max_operations) {}
  ~PendingOps() {
    entries_.for_each([this](Entry& entry) { close(entry); });
  }

  // The client protocol lets a client have this much under way, and the engine sets room aside for it.
  [[nodiscard]] bool has_room(std::size_t completions, bool payload) const {
    return completions_ + completions <= max_completions_ && (!payload || payloads_ < ops::kMaxScratch);
  }
  [[nodiscard]] bool empty() const { return completions_ == 0; }
  [[nodiscard]] base::Pool<Entry>& entries() { return entries_; }

  [[nodiscard]] ipc::Window window() const { return window_; }
  [[nodiscard]] bool reaches(const base::WorkRequest& request) const {
    return std::ranges::all_of(request.segments(), [this](Range each) { return window_.reaches(each); });
  }

  Entry& open(const Entry& entry, bool fence) {
    completions_ += entry.completions;
    payloads_ += entry.has_payload ? 1 : 0;
    if (fence && bounced_fetches_ > 0) fenced_ = true;
    return *entries_.create(entry);
  }
  void close(Entry& entry) {
    completions_ -= entry.completions;
    payloads_ -= entry.has_payload ? 1 : 0;
    if (!entry.copy.empty()) free_copy(entry);
    entry.own.release(lists_);
    entries_.destroy(entry);
  }

  // Gives the entry a bounce buffer, fills it if it is a source, and points the request at it.
  Status bounce(Entry& entry, base::WorkRequest& request);
  // Copies what has arrived in a range to the caller's ordinary segments.
  void empty_copy(const Entry& entry, std::size_t offset, std::size_t size) const;

 private:
  template <class Visit>
  void for_each_bounced(const Entry& entry, std::size_t offset, std::size_t size, Visit visit) const;
  bool is_being_fetched(Range segment);
  void free_copy(const Entry& entry);

  std::size_t max_completions_;
  std::size_t completions_ = 0;
  std::size_t payloads_ = 0;
  std::size_t passing_copies_ = 0;  // whose operations end by themselves, so that it is worth trying again
  std::size_t bounced_fetches_ = 0;
  bool fenced_ = false;  // a fence was posted behind one of those fetches
  ipc::Window window_;
  BouncePool copies_;
  ops::ScratchPool lists_;
  base::Pool<Entry> entries_;
};

}  // namespace tagwire::backends
