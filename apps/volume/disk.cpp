// Fills io_uring's submission queue, and carries on after short transfers and unsupported calls.
#include "apps/volume/disk.hpp"

#include <liburing.h>
#include <linux/falloc.h>

#include <algorithm>

#include <tagwire/status.hpp>

#include "apps/service/fault.hpp"

namespace tagwire::volume {
namespace {

// Takes the kernel's result for one step, and returns whether there is another step to do.
bool goes_on(DiskIo& io, int result) {
  using enum DiskIo::Kind;
  // A discard is only a hint.
  if (result == -EOPNOTSUPP && io.kind == discard) return false;
  if (result == -EOPNOTSUPP && (io.kind == unmap || io.kind == zero_range)) {
    io.kind = io.kind == unmap ? zero_range : write_zeros;
    if (io.kind == write_zeros)
      std::ranges::fill(io.buffer.first(std::min<std::size_t>(io.length, io.buffer.size())), std::byte{0});
    return true;
  }
  if (result == -EINTR) return true;
  if (result < 0) io.error = -result;
  if (result < 0 || (io.kind != read && io.kind != write && io.kind != write_zeros)) return false;
  // Somebody has cut the file short.
  if (result == 0) io.error = EIO;
  io.offset += result;
  io.length -= result;
  if (io.kind != write_zeros) io.buffer = io.buffer.subspan(result);
  return result > 0 && io.length > 0;
}

}  // namespace

Disk::Disk(unsigned depth) : ring_(std::make_unique<io_uring>()) {
  if (const int error = io_uring_queue_init(depth, ring_.get(), 0); error < 0) {
    throw Error(Error::Kind::system, "volume: cannot use io_uring (" + service::error_text(-error) +
                                         "); allow it in kernel.io_uring_disabled and in any seccomp filter");
  }
}

Disk::~Disk() { io_uring_queue_exit(ring_.get()); }

void Disk::start(DiskIo& io) {
  io_uring_sqe* const entry = io_uring_get_sqe(ring_.get());
  const auto piece = static_cast<unsigned>(std::min<std::size_t>(io.length, io.buffer.size()));
  const auto allocate = [&](int mode) {
    io_uring_prep_fallocate(entry, io.file, mode | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(io.offset),
                            io.length);
  };
  switch (io.kind) {
    using enum DiskIo::Kind;
    case read: io_uring_prep_read(entry, io.file, io.buffer.data(), piece, io.offset); break;
    case write:
    case write_zeros: io_uring_prep_write(entry, io.file, io.buffer.data(), piece, io.offset); break;
    case flush: io_uring_prep_fsync(entry, io.file, IORING_FSYNC_DATASYNC); break;
    case discard:
    case unmap: allocate(FALLOC_FL_PUNCH_HOLE); break;
    case zero_range: allocate(FALLOC_FL_ZERO_RANGE); break;
  }
  io_uring_sqe_set_data(entry, &io);
}

// What the kernel cannot take now stays in the queue for the next call.
void Disk::submit() {
  if (io_uring_sq_ready(ring_.get()) > 0) io_uring_submit(ring_.get());
}

DiskIo* Disk::next_ended() {
  for (io_uring_cqe* entry = nullptr; io_uring_peek_cqe(ring_.get(), &entry) == 0;) {
    auto* const io = static_cast<DiskIo*>(io_uring_cqe_get_data(entry));
    const int result = entry->res;
    io_uring_cqe_seen(ring_.get(), entry);
    if (!goes_on(*io, result)) return io;
    start(*io);
  }
  return nullptr;
}

int Disk::descriptor() const { return ring_->ring_fd; }

}  // namespace tagwire::volume
