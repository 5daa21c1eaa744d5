// The queue of flushes that the engine has asked for, until the runtime takes them.
#pragma once

#include "engine/ops/memory.hpp"
#include "rma/persistent_mapping.hpp"

namespace tagwire::ops {

struct Flush {
  ConstBytes range;
  std::uint64_t ticket = 0;
};

// What an operation knows of the flushes that it waits for.
struct Flushing {
  std::uint16_t left = 0;
  bool started = false;
  bool failed = false;

  // True when that was the last. An answer that nobody asked for changes nothing.
  bool note(bool succeeded) {
    if (left == 0) return false;
    failed |= !succeeded;
    return --left == 0;
  }
};

// A flush's ticket is its operation's handle, so the answer for an operation that has ended finds nothing.
class Flushes {
 public:
  // Without `mappings` no memory is persistent.
  Flushes(const rma::PersistentMappings* mappings, std::size_t capacity)
      : mappings_(mappings), pool_(capacity) {}

  [[nodiscard]] bool durable(const Memory& memory) const {
    bool all = mappings_ != nullptr && !mappings_->empty();
    if (all)
      memory.for_each_run(0, memory.size(), [&](ConstBytes run) { all &= mappings_->find(run) != nullptr; });
    return all;
  }

  void add(Flushing& flushing, std::uint64_t ticket, const Memory& memory, Range range) {
    memory.for_each_run(range.offset, range.length, [&](ConstBytes run) {
      Queued* queued = pool_.create();
      flushing.failed |= queued == nullptr;
      if (queued == nullptr) return;
      queued->flush = {run, ticket};
      queue_.push_back(*queued);
      ++flushing.left;
    });
  }

  [[nodiscard]] bool empty() const { return queue_.empty(); }
  Flush pop() {
    const Flush flush = queue_.front().flush;
    pool_.destroy(queue_.front());
    return flush;
  }

 private:
  struct Queued : Hook<Queued> {
    Flush flush;
  };

  const rma::PersistentMappings* mappings_;
  List<Queued, Queued> queue_;
  base::Pool<Queued> pool_;
};

}  // namespace tagwire::ops
