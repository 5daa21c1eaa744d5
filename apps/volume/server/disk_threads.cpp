// Starts threads as they are needed, and passes operations to and from them.
#include "apps/volume/server/disk_threads.hpp"

#include "pmd_glue/os/quiet_thread.hpp"

namespace tagwire::volume {

DiskThreads::~DiskThreads() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wanted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void DiskThreads::submit() {
  if (started_.empty()) return;
  std::unique_lock lock(mutex_);
  auto calls = std::ranges::count_if(started_, [this](DiskIo* io) { return assign(*io); });
  lock.unlock();
  started_.clear();
  for (; calls > 0; --calls) wanted_.notify_one();
}

// True if a thread must be woken for it.
bool DiskThreads::assign(DiskIo& io) {
  if (io.changes_data() && io.file->being_written) {
    io.file->next_writes.push_back(&io);
    return false;
  }
  if (busy_ >= threads_.size() && threads_.size() < kMost) {
    if (std::thread thread = pmd_glue::quiet_thread("tagwire-disk", [this] { run(); }); thread.joinable())
      threads_.push_back(std::move(thread));
  }
  if (threads_.empty()) {
    io.error = EAGAIN;
    end(std::array{&io});
    return false;
  }
  ++busy_;
  io.file->being_written |= io.changes_data();
  waiting_.push_back(&io);
  return true;
}

void DiskThreads::run() {
  std::vector<DiskIo*> batch;
  for (std::unique_lock lock(mutex_);; --busy_) {
    wanted_.wait(lock, [this] { return stopping_ || !waiting_.empty(); });
    if (stopping_) return;
    batch = {waiting_.front()};
    waiting_.pop_front();
    // The file lasts for as long as an operation on it has not been taken, and that needs the lock.
    DiskFile& file = *batch.front()->file;
    const bool writes = batch.front()->changes_data();
    while (!batch.empty()) {
      lock.unlock();
      for (DiskIo* io : batch) {
        while (io->goes_on(io->step())) {
        }
      }
      lock.lock();
      end(batch);
      auto last = file.next_writes.begin();
      for (std::size_t bytes = 0; writes && bytes < kBatch && last != file.next_writes.end(); ++last)
        bytes += (*last)->length;
      batch.assign(file.next_writes.begin(), last);
      file.next_writes.erase(file.next_writes.begin(), last);
    }
    file.being_written &= !writes;
  }
}

void DiskThreads::end(std::span<DiskIo* const> all) {
  ended_.insert(ended_.end(), all.begin(), all.end());
  any_ended_ = true;
  if (std::exchange(bell_wanted_, false)) pmd_glue::ring(bell_);
}

DiskIo* DiskThreads::next_ended() {
  if (taken_.empty() && any_ended_) {
    const std::scoped_lock lock(mutex_);
    taken_.assign(ended_.rbegin(), ended_.rend());
    ended_.clear();
    any_ended_ = false;
  }
  if (taken_.empty()) return nullptr;
  DiskIo* const io = taken_.back();
  taken_.pop_back();
  return io;
}

void DiskThreads::prepare_wait() {
  const std::scoped_lock lock(mutex_);
  bell_wanted_ = true;
  any_ended_ ? pmd_glue::ring(bell_) : pmd_glue::clear(bell_);
}

}  // namespace tagwire::volume
