// Memory that can be made to survive a power cut.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

namespace tagwire::rma {

using Range = std::span<const std::byte>;

class PersistentMapping {
 public:
  virtual ~PersistentMapping() = default;
  [[nodiscard]] virtual std::span<std::byte> bytes() const = 0;

  // Blocks. After one failure all later calls fail, because the kernel reports a lost page only once.
  bool flush(std::span<const Range> ascending) {
    const std::scoped_lock lock(mutex_);
    return sound_ = sound_ && make_durable(ascending);
  }

 private:
  virtual bool make_durable(std::span<const Range> ascending) = 0;

  std::mutex mutex_;
  bool sound_ = true;
};

// Writes a mapped file's pages back: in one call for all, since each waits for the disk.
bool sync_pages(std::span<const Range> ascending);

// The persistent mappings of one node.
class PersistentMappings {
 public:
  [[nodiscard]] bool empty() const { return by_address_.empty(); }
  void add(std::shared_ptr<PersistentMapping> mapping);
  void remove(const PersistentMapping& mapping);

  // The one that holds all of `range`, or null.
  [[nodiscard]] const std::shared_ptr<PersistentMapping>* find(Range range) const;

 private:
  std::vector<std::shared_ptr<PersistentMapping>> by_address_;
};

struct FlushJob {
  std::shared_ptr<PersistentMapping> mapping;  // keeps it mapped; null if it is gone, which fails the job
  Range range;
  std::uint64_t owner = 0;
  std::uint64_t ticket = 0;
  bool succeeded = false;
};

// Does the jobs with one flush for each mapping, and reorders them. `ranges` is its working space.
void flush_together(std::span<FlushJob> jobs, std::vector<Range>& ranges);

}  // namespace tagwire::rma
