// Carries on after short transfers and unsupported calls, and does a step with a plain system call.
#include "apps/volume/server/disk_io.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <memory>

namespace tagwire::volume {
namespace {

int result_of(ssize_t count) { return count < 0 ? -errno : static_cast<int>(count); }

// It goes through a buffer of whole blocks.
int step_in_part(const DiskIo& io) {
  const int file = io.file->descriptor;
  const std::size_t block = io.file->direct_block;
  const std::span<std::byte> piece = io.piece();
  const std::size_t before = io.offset % block;
  const std::size_t size = (before + piece.size() + block - 1) / block * block;
  const std::unique_ptr<std::byte, void (*)(void*)> blocks(
      static_cast<std::byte*>(std::aligned_alloc(block, size)), std::free);
  if (!blocks) return -ENOMEM;
  const auto start = static_cast<off_t>(io.offset - before);
  const auto move = [&](auto call, std::size_t from, std::size_t count) {
    errno = EIO;
    return std::cmp_equal(call(file, blocks.get() + from, count, start + static_cast<off_t>(from)), count);
  };
  if (io.kind == DiskIo::Kind::read) {
    if (!move(pread, 0, size)) return -errno;
    std::copy_n(blocks.get() + before, piece.size(), piece.begin());
  } else {
    if (!move(pread, 0, block) || (size > block && !move(pread, size - block, block))) return -errno;
    std::ranges::copy(piece, blocks.get() + before);
    if (!move(pwrite, 0, size)) return -errno;
  }
  return static_cast<int>(piece.size());
}

}  // namespace

bool DiskIo::goes_on(int result) {
  using enum Kind;
  // A device says EINVAL for parts of its blocks.
  const bool unsupported = result == -EOPNOTSUPP || result == -EINVAL;
  // A discard is only a hint.
  if (unsupported && kind == discard) return false;
  if (unsupported && (kind == unmap || kind == zero_range)) {
    kind = kind == unmap ? zero_range : write_zeros;
    if (kind == write_zeros) std::ranges::fill(piece(), std::byte{0});
    return true;
  }
  if (result == -EINTR) return true;
  if (result < 0) error = -result;
  if (result < 0 || !moves_data()) return false;
  // Somebody has cut the file short.
  if (result == 0) error = EIO;
  offset += result;
  length -= result;
  if (kind != write_zeros) buffer = buffer.subspan(result);
  return result > 0 && length > 0;
}

int DiskIo::step() const {
  if (cuts_blocks()) return step_in_part(*this);
  const auto at = static_cast<off_t>(offset);
  if (kind == Kind::flush) return result_of(fdatasync(file->descriptor));
  const int mode = kind == Kind::zero_range ? FALLOC_FL_ZERO_RANGE : FALLOC_FL_PUNCH_HOLE;
  if (!moves_data()) return result_of(fallocate(file->descriptor, mode | FALLOC_FL_KEEP_SIZE, at, length));
  return result_of(kind == Kind::read ? pread(file->descriptor, buffer.data(), piece().size(), at)
                                      : pwrite(file->descriptor, buffer.data(), piece().size(), at));
}

}  // namespace tagwire::volume
