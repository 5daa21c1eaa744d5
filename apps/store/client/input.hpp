// What a put reads: a file, which must not change meanwhile, or a stream.
#pragma once

#include <thread>

#include "apps/store/client/author.hpp"

namespace tagwire::store {

// One reading of a plain file, from its start.
class FileInput {
 public:
  // How often a put reads a file that keeps changing.
  static constexpr int kMostReadings = 3;

  // A file's change time moves in ticks, so a second change within one would not show. This waits the tick
  // out.
  FileInput(const File& file, const struct stat& found) : file_(file), found_(found), reader_(file, found) {
    constexpr std::int64_t kTick = 12'000'000;
    const std::int64_t age = wall_clock() - nanoseconds_of(found.st_ctim);
    if (age >= 0 && age < kTick) std::this_thread::sleep_for(std::chrono::nanoseconds(kTick - age));
  }

  // `on_piece` gets the length of each piece's data.
  Author::Source source(const std::function<void(std::size_t)>& on_piece) {
    return {[this, on_piece](std::span<std::byte> room, bool& last) {
              const std::optional<Piece> piece = reader_.read(room);
              error_ = piece ? 0 : errno;
              last = reader_.done();
              if (piece) on_piece(piece->data.size());
              return piece;
            },
            [this](std::uint64_t checksum) {
              struct stat now{};
              changed_ = fstat(file_.get(), &now) != 0 || now.st_size != found_.st_size ||
                         nanoseconds_of(now.st_mtim) != nanoseconds_of(found_.st_mtim) ||
                         nanoseconds_of(now.st_ctim) != nanoseconds_of(found_.st_ctim);
              if (now.st_size > found_.st_size && still_starts_with(checksum)) changed_ = false;
              return !changed_;
            }};
  }

  [[nodiscard]] int error() const { return error_; }
  [[nodiscard]] bool changed() const { return changed_; }

 private:
  // A log that only grows is stored as long as it was.
  [[nodiscard]] bool still_starts_with(std::uint64_t checksum) const {
    std::vector<std::byte> room(kChunk);
    Checksum again;
    for (PieceReader reader(file_, found_); !reader.done();) {
      const std::optional<Piece> piece = reader.read(room);
      if (!piece) return false;
      again.add(*piece);
    }
    return again.value() == checksum;
  }

  const File& file_;
  struct stat found_;
  PieceReader reader_;
  int error_ = 0;
  bool changed_ = false;
};

inline constexpr const char* kKeepsChanging =
    "it changed each time that it was read; put it when it is at rest, or from a snapshot";

// A pipe or a device. Its start can be read again, if the put has to start over.
class StreamInput {
 public:
  explicit StreamInput(const File& file) : file_(file), start_(lseek(file.get(), 0, SEEK_CUR)) {}

  [[nodiscard]] std::uint64_t position() const { return position_; }

  // Fills the buffer, except at the end. Nothing on an error, which is in `errno`.
  std::optional<std::size_t> read(std::span<std::byte> buffer) {
    const auto again = std::span(kept_).subspan(std::min<std::uint64_t>(position_, kept_.size()));
    const std::size_t old = std::min(again.size(), buffer.size());
    std::ranges::copy(again.first(old), buffer.begin());
    const auto count = file_.read(buffer.subspan(old));
    if (!count) return std::nullopt;
    position_ += old + *count;
    if (start_ < 0 && position_ <= kMostKept)
      kept_.insert(kept_.end(), buffer.data() + old, buffer.data() + old + *count);
    return old + *count;
  }

  // False if too much of a pipe has been read.
  bool rewind() {
    if (start_ >= 0 ? lseek(file_.get(), start_, SEEK_SET) < 0 : position_ > kMostKept) return false;
    position_ = 0;
    return true;
  }

 private:
  // More than can have been read before a server is asked to keep the batch.
  static constexpr std::size_t kMostKept = 16 * kChunk;

  const File& file_;
  off_t start_;                  // negative for a pipe
  std::vector<std::byte> kept_;  // the start of a pipe
  std::uint64_t position_ = 0;
};

}  // namespace tagwire::store
