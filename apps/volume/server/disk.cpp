// Fills io_uring's submission queue, and takes its results.
#include "apps/volume/server/disk.hpp"

#include <liburing.h>

#include "apps/service/fault.hpp"

namespace tagwire::volume {

Disk::Disk(unsigned depth, const service::Log& log) : ring_(std::make_unique<io_uring>()) {
  const auto watch = [this](int descriptor) {
    epoll_event event{.events = EPOLLIN, .data = {}};
    if (epoll_ctl(ready_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0)
      throw Error(Error::Kind::system, "volume: cannot open a descriptor; raise the limit on open files");
  };
  watch(threads_.descriptor());
  if (const int error = io_uring_queue_init(depth, ring_.get(), 0); error < 0) {
    ring_.reset();
    log("io_uring is refused (" + service::error_text(-error) + "), so threads do the I/O, which is slower");
    return;
  }
  watch(ring_->ring_fd);
  // Direct I/O that a device has no room for takes one of these. By default a stalled disk could take all.
  std::array<unsigned, 2> workers{depth, 0};
  io_uring_register_iowq_max_workers(ring_.get(), workers.data());
}

Disk::~Disk() {
  if (ring_) io_uring_queue_exit(ring_.get());
}

void Disk::start(DiskIo& io) {
  const bool reads = io.kind == DiskIo::Kind::read;
  const bool direct = io.file->direct_block != 0;
  // A miss may start a read-ahead on this thread, and many would fill the queue of a stalled disk.
  const bool suits = direct ? io.moves_data() && !io.cuts_blocks()
                            : reads && io.file->tells_if_cached && io.file->misses == 0;
  io_uring_sqe* const entry = ring_ && suits ? io_uring_get_sqe(ring_.get()) : nullptr;
  if (entry == nullptr) return threads_.start(io);
  io_uring_prep_rw(reads ? IORING_OP_READ : IORING_OP_WRITE, entry, io.file->descriptor, io.buffer.data(),
                   static_cast<unsigned>(io.piece().size()), io.offset);
  entry->rw_flags = direct ? 0 : RWF_NOWAIT;
  io_uring_sqe_set_data(entry, &io);
}

// What the kernel cannot take now stays in the queue for the next call.
void Disk::submit() {
  threads_.submit();
  if (ring_ && io_uring_sq_ready(ring_.get()) > 0) io_uring_submit(ring_.get());
}

DiskIo* Disk::next_ended() {
  for (io_uring_cqe* entry = nullptr; ring_ && io_uring_peek_cqe(ring_.get(), &entry) == 0;) {
    auto* const io = static_cast<DiskIo*>(io_uring_cqe_get_data(entry));
    const int result = entry->res;
    io_uring_cqe_seen(ring_.get(), entry);
    if (result == -EOPNOTSUPP) io->file->tells_if_cached = false;
    if (result == -EOPNOTSUPP || result == -EAGAIN) {
      io->missed = true;
      ++io->file->misses;
      threads_.start(*io);
    } else if (io->goes_on(result)) {
      start(*io);
    } else {
      return io;
    }
  }
  DiskIo* const io = threads_.next_ended();
  if (io != nullptr && io->missed) --io->file->misses;
  return io;
}

}  // namespace tagwire::volume
