// Merges a range that arrived out of order into a transfer's list of received ranges.
#include "engine/ops/reassembly.hpp"

namespace tagwire::ops {

bool Reassembly::add_apart(std::uint64_t begin, std::uint64_t end, Share& pool) {
  if (begin == end) return true;
  if (begin <= prefix_) {
    prefix_ = std::max(prefix_, end);
    while (!runs_.empty() && runs_.front().begin <= prefix_) {
      prefix_ = std::max(prefix_, runs_.front().end);
      pool.destroy(runs_.front());
    }
    return true;
  }

  // New data extends the last run, so the search goes backwards.
  auto next = runs_.end();
  while (next != runs_.begin() && std::prev(next)->begin > begin) --next;
  Run* run = next != runs_.begin() && std::prev(next)->end >= begin ? &*std::prev(next) : nullptr;
  if (run == nullptr) {
    run = pool.create();
    if (run == nullptr) return false;
    run->begin = begin;
    runs_.insert(next, *run);
  }
  run->end = std::max(run->end, end);
  while (next != runs_.end() && next->begin <= run->end) {
    run->end = std::max(run->end, next->end);
    pool.destroy(*next++);
  }
  return true;
}

}  // namespace tagwire::ops
