// Does a server's disk I/O through io_uring, so that its polling thread never waits for the disk.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

struct io_uring;  // NOLINT(readability-identifier-naming): liburing's name

namespace tagwire::volume {

// One operation, which stays in place until it has ended.
struct DiskIo {
  // Zeroing starts with `unmap` or `zero_range`. If the medium lacks that, it goes on to the next kind.
  enum class Kind : std::uint8_t { read, write, flush, discard, unmap, zero_range, write_zeros };

  Kind kind{};
  int file = -1;
  std::uint64_t offset = 0;  // these three advance as the work is done
  std::uint32_t length = 0;
  std::span<std::byte> buffer;  // the data, or room for zeros
  int error = 0;                // the result, as in `errno`
  std::uint64_t context = 0;
};

class Disk {
 public:
  // At most `depth` operations may be under way. Throws `Error`.
  explicit Disk(unsigned depth);
  ~Disk();

  void start(DiskIo& io);
  // Hands all that have been started to the kernel, in one system call.
  void submit();
  // One that has ended, or null.
  DiskIo* next_ended();
  // Readable when one has ended.
  [[nodiscard]] int descriptor() const;

 private:
  std::unique_ptr<io_uring> ring_;
};

}  // namespace tagwire::volume
