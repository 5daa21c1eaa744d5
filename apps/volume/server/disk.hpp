// Does a server's disk I/O so that its polling thread never waits for a disk.
#pragma once

#include <memory>

#include "apps/service/protocol.hpp"
#include "apps/volume/server/disk_threads.hpp"

struct io_uring;  // NOLINT(readability-identifier-naming): liburing's name

namespace tagwire::volume {

// io_uring does direct I/O, and reads from the page cache. Threads do the rest, and everything where io_uring
// is refused. Its own workers would not do, since there one file's write can wait behind another's.
class Disk {
 public:
  // It is quickest with up to `depth` operations under way.
  Disk(unsigned depth, const service::Log& log);
  ~Disk();

  void start(DiskIo& io);
  // Hands all that have been started to the kernel and the threads.
  void submit();
  // One that has ended, or null.
  DiskIo* next_ended();
  // Ask for it before each wait. It is readable when one has ended.
  [[nodiscard]] int descriptor() {
    threads_.prepare_wait();
    return ready_.get();
  }

 private:
  std::unique_ptr<io_uring> ring_;
  DiskThreads threads_;
  pmd_glue::UniqueFd ready_{epoll_create1(EPOLL_CLOEXEC)};
};

}  // namespace tagwire::volume
