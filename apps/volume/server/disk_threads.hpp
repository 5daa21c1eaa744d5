// Threads for the disk I/O that may block.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <thread>
#include <vector>

#include "apps/volume/server/disk_io.hpp"
#include "pmd_glue/os/wake_set.hpp"

namespace tagwire::volume {

// There are as many as operations have ever been under way together, so none waits behind a stalled disk.
// One thread at a time changes a file, as the kernel would have it anyway. So two writes can share a block.
class DiskThreads {
 public:
  // No operation may be under way.
  ~DiskThreads();

  void start(DiskIo& io) { started_.push_back(&io); }
  void submit();
  DiskIo* next_ended();
  // After `prepare_wait`, it becomes readable when one has ended.
  [[nodiscard]] int descriptor() const { return bell_.get(); }
  void prepare_wait();

 private:
  static constexpr std::size_t kMost = 1024;
  // A thread hands back changes of about so many bytes together.
  static constexpr std::size_t kBatch = 32 << 10;

  [[nodiscard]] bool assign(DiskIo& io);
  void run();
  void end(std::span<DiskIo* const> all);

  // Only the caller's thread uses these.
  std::vector<DiskIo*> started_;
  std::vector<DiskIo*> taken_;
  std::vector<std::thread> threads_;

  std::mutex mutex_;
  std::condition_variable wanted_;
  std::deque<DiskIo*> waiting_;
  std::vector<DiskIo*> ended_;
  std::atomic<bool> any_ended_{false};
  pmd_glue::UniqueFd bell_ = pmd_glue::make_bell();
  bool bell_wanted_ = false;
  std::size_t busy_ = 0;  // threads, and those that have been called for
  bool stopping_ = false;
};

}  // namespace tagwire::volume
