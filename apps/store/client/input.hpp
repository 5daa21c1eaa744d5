// What a put reads: a file or a pipe, which can be read again if the put has to start over.
#pragma once

#include <vector>

#include "apps/store/file.hpp"
#include "apps/store/protocol.hpp"

namespace tagwire::store {

class Input {
 public:
  explicit Input(const File& file) : file_(file), start_(lseek(file.get(), 0, SEEK_CUR)) {}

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
  static constexpr std::size_t kMostKept = 2 * kWindow * kChunk;

  const File& file_;
  off_t start_;                  // negative for a pipe
  std::vector<std::byte> kept_;  // the start of a pipe
  std::uint64_t position_ = 0;
};

}  // namespace tagwire::store
