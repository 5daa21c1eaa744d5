// The client's record of the operations that an endpoint has under way.
#pragma once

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
  bool needs_helper = false;  // the daemon may wait for this process to copy its data
  bool released = false;      // the caller's buffer is not to be touched again
  ops::Memory own{};          // the caller's buffers, if a bounce request may name them
  Bytes copy{};               // of its source, if that is short

  // Whether it ends by itself, and does not wait for some peer to act.
  [[nodiscard]] bool initiated() const {
    return kind == Kind::send || (kind >= Kind::write && kind <= Kind::finish);
  }
};

class PendingOps {
 public:
  explicit PendingOps(std::size_t max_operations)
      : max_completions_(max_operations),
        lists_(std::min(max_operations, ops::kMaxScratch)),
        entries_(max_operations) {}

  // The client protocol lets a client have this much under way, and the engine sets room aside for it.
  [[nodiscard]] bool has_room(std::size_t completions, bool payload) const {
    return completions_ + completions <= max_completions_ && (!payload || payloads_ < ops::kMaxScratch);
  }
  [[nodiscard]] bool empty() const { return completions_ == 0; }
  [[nodiscard]] bool any_initiated() const { return initiated_ > 0; }
  [[nodiscard]] bool any_needs_helper() const { return helped_ > 0; }
  [[nodiscard]] base::Pool<Entry>& entries() { return entries_; }

  Entry& open(const Entry& entry) {
    count(entry, 1);
    return *entries_.create(entry);
  }
  // There is room for a list, since each is a payload.
  void keep_buffers(Entry& entry, const base::WorkRequest& request) {
    static_cast<void>(entry.own.attach(request, lists_));
  }
  void need_helper(Entry& entry) {
    entry.needs_helper = true;
    ++helped_;
  }
  void close(Entry& entry) {
    count(entry, -1);
    if (entry.needs_helper) --helped_;
    entry.own.release(lists_);
    entries_.destroy(entry);
  }

 private:
  void count(const Entry& entry, std::size_t step) {
    completions_ += step * entry.completions;
    payloads_ += entry.has_payload ? step : 0;
    initiated_ += entry.initiated() ? step : 0;
  }

  std::size_t max_completions_;
  std::size_t completions_ = 0;
  std::size_t payloads_ = 0;
  std::size_t initiated_ = 0;
  std::size_t helped_ = 0;
  ops::ScratchPool lists_;
  base::Pool<Entry> entries_;
};

}  // namespace tagwire::backends
