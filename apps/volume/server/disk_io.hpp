// One operation on a server's disk, and the rules by which it goes from step to step.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace tagwire::volume {

struct DiskIo;

struct DiskFile {
  int descriptor = -1;
  std::uint32_t direct_block = 0;  // direct I/O takes only whole ones; 0 for a file that is cached
  bool tells_if_cached = true;
  std::size_t misses = 0;  // reads under way that were not in the cache
  // For `DiskThreads`.
  bool being_written = false;
  std::vector<DiskIo*> next_writes;
};

// It stays in place until it has ended.
struct DiskIo {
  // Zeroing starts with `unmap` or `zero_range`. If the medium cannot do that, it goes on to the next kind.
  enum class Kind : std::uint8_t { read, write, flush, discard, unmap, zero_range, write_zeros };

  [[nodiscard]] bool moves_data() const {
    return kind == Kind::read || kind == Kind::write || kind == Kind::write_zeros;
  }
  [[nodiscard]] bool changes_data() const { return kind != Kind::read && kind != Kind::flush; }
  // The data of the next step.
  [[nodiscard]] std::span<std::byte> piece() const {
    return buffer.first(std::min<std::size_t>(length, buffer.size()));
  }
  [[nodiscard]] bool cuts_blocks() const {
    return file->direct_block != 0 && moves_data() && (offset | length) % file->direct_block != 0;
  }
  // Takes the result of one step, or a negative `errno`. Returns whether there is another step to do.
  bool goes_on(int result);
  // Does the next step on this thread, and returns its result.
  [[nodiscard]] int step() const;

  Kind kind{};
  DiskFile* file = nullptr;
  std::uint64_t offset = 0;  // these three advance as the work is done
  std::uint32_t length = 0;
  std::span<std::byte> buffer;  // the data, or room for zeros
  int error = 0;                // the result, as in `errno`
  bool missed = false;
  void* owner = nullptr;
  std::uint64_t context = 0;
};

}  // namespace tagwire::volume
