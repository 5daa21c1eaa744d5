// Tracks which bytes of a transfer have arrived.
#pragma once

#include "engine/base/pool.hpp"
#include "engine/base/types.hpp"

namespace tagwire::ops {

// It keeps a prefix, and the runs beyond it. While data arrives in order, that is one number.
class Reassembly {
 public:
  struct Run : Hook<Run> {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
  };
  using RunPool = base::Pool<Run>;

  // One peer's part of the pool. It bounds the search for a run, too.
  class Share {
   public:
    explicit Share(RunPool& pool) : pool_(pool) {}

    Run* create() {
      Run* run = held_ < kMaxRuns ? pool_.create() : nullptr;
      if (run != nullptr) ++held_;
      return run;
    }
    void destroy(Run& run) {
      --held_;
      pool_.destroy(run);
    }

   private:
    // Twice the packets in the largest congestion window, at the smallest MTU.
    static constexpr std::size_t kMaxRuns = 4096;
    RunPool& pool_;
    std::size_t held_ = 0;
  };

  [[nodiscard]] std::uint64_t prefix() const { return prefix_; }

  void fill(std::uint64_t size) { prefix_ = size; }

  // Bytes may come twice. False, with nothing changed, when there is no room to note another run.
  [[nodiscard]] bool add(std::uint64_t offset, std::uint64_t size, Share& pool) {
    if (offset > prefix_ || !runs_.empty()) return add_apart(offset, offset + size, pool);
    prefix_ = std::max(prefix_, offset + size);
    return true;
  }

  // Calls `use(offset, size)` for everything that has arrived.
  template <class Use>
  void for_each(Use use) const {
    use(0, prefix_);
    for (const Run& run : runs_) use(run.begin, run.end - run.begin);
  }

  void release(Share& pool) {
    while (!runs_.empty()) pool.destroy(runs_.front());
  }

 private:
  bool add_apart(std::uint64_t begin, std::uint64_t end, Share& pool);

  std::uint64_t prefix_ = 0;
  List<Run, Run> runs_;  // ascending and apart
};

}  // namespace tagwire::ops
