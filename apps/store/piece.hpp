// The pieces in which an object's bytes travel, so that a hole is neither sent nor stored.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "apps/store/file.hpp"

namespace tagwire::store {

// A hole, and the data that follows it. Either may be empty.
struct Piece {
  // A hole counts as zeros in the checksum, so this bounds the work for one piece.
  static constexpr std::uint64_t kMaxHole = 64 << 20;

  std::uint64_t hole = 0;
  std::span<const std::byte> data;

  [[nodiscard]] std::uint64_t size() const { return hole + data.size(); }

  // Calls `take` with all its bytes in order, the zeros too.
  template <class Take>
  void spell_out(Take take) const {
    static constexpr std::array<std::byte, 16 << 10> kZeros{};
    for (std::uint64_t done = 0; done < hole; done += kZeros.size())
      take(std::span(kZeros).first(std::min<std::uint64_t>(kZeros.size(), hole - done)));
    if (!data.empty()) take(data);
  }
};

// Reads a plain file up to the size that it had. It ends sooner if the file does.
class PieceReader {
 public:
  PieceReader(const File& file, const struct stat& found, std::uint64_t offset = 0)
      : file_(file),
        offset_(static_cast<off_t>(offset)),
        size_(found.st_size),
        sparse_(found.st_blocks * 512 < size_) {}

  [[nodiscard]] bool done() const { return offset_ >= size_; }
  [[nodiscard]] std::uint64_t offset() const { return offset_; }

  // Nothing on an error, which is in `errno`.
  std::optional<Piece> read(std::span<std::byte> room) {
    if (done()) return Piece{};
    off_t start = offset_;
    off_t end = size_;
    if (sparse_) {
      start = lseek(file_.get(), offset_, SEEK_DATA);
      if (start < 0 && errno != ENXIO) return std::nullopt;
      start = start < 0 ? size_ : std::min(start, size_);
      if (start - offset_ > off_t{Piece::kMaxHole}) {
        end = start = offset_ + off_t{Piece::kMaxHole};
      } else if (const off_t hole = lseek(file_.get(), start, SEEK_HOLE); hole > start) {
        end = std::min(hole, size_);
      }
    }
    room = room.first(std::min<std::size_t>(room.size(), end - start));
    const std::optional<std::size_t> count = file_.read(room, start);
    if (!count) return std::nullopt;
    const Piece piece{static_cast<std::uint64_t>(start - offset_), room.first(*count)};
    offset_ = start + static_cast<off_t>(*count);
    if (*count < room.size()) size_ = offset_;
    return piece;
  }

 private:
  const File& file_;
  off_t offset_;
  off_t size_;
  bool sparse_;
};

}  // namespace tagwire::store
