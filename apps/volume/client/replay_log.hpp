// Keeps a copy of each change that the server has acknowledged and not yet flushed.
#pragma once

#include <algorithm>
#include <vector>

#include <boost/circular_buffer.hpp>

#include "apps/volume/protocol.hpp"

namespace tagwire::volume {

// A server that loses power forgets those changes, and the guest no longer has their data. The client repeats
// them from here, as an NFS client repeats its uncommitted writes. Entries are numbered in the order of their
// acknowledgements, and their data lies in a ring.
class ReplayLog {
 public:
  static constexpr std::size_t kBytes = 64 << 20;
  static constexpr std::size_t kEntries = 16384;

  struct Entry {
    Request request;
    std::uint64_t position = 0;  // of its data, counting all bytes that were ever added
  };

  explicit ReplayLog(Node& node) : memory_(node.allocate(kBytes)) {}

  static std::size_t bytes_of(const Request& request) {
    return request.verb == Verb::write ? request.length : 0;
  }

  [[nodiscard]] std::span<std::byte> memory() const { return memory_.bytes(); }
  [[nodiscard]] std::uint64_t end() const { return begin_ + entries_.size(); }
  [[nodiscard]] bool empty() const { return entries_.empty(); }

  [[nodiscard]] bool has_room(std::size_t entries, std::size_t bytes) const {
    const std::uint64_t used = empty() ? 0 : position_ - entries_.front().position;
    return entries_.size() + entries <= kEntries && used + bytes <= kBytes;
  }

  void add(const Request& request, std::span<const std::span<std::byte>> data) {
    // A guest that flushes often then keeps using the same few pages.
    if (empty()) position_ = 0;
    entries_.push_back({request, position_});
    for (const std::span<std::byte> segment : data) {
      const auto [first, second] = pieces(position_, segment.size());
      std::ranges::copy(segment.first(first.size()), first.begin());
      std::ranges::copy(segment.last(second.size()), second.begin());
      position_ += segment.size();
    }
  }

  // What there is to repeat: of each entry, the parts that no later one covers. So a replay only ever writes
  // a block's newest contents, and does no harm if it is cut short. Those that may free space are at the
  // back, where the replay starts.
  [[nodiscard]] std::vector<Entry> newest_parts() const;

  // The second piece is empty unless the data wraps around.
  [[nodiscard]] std::array<std::span<std::byte>, 2> data_of(const Entry& entry) const {
    return pieces(entry.position, bytes_of(entry.request));
  }

  // Forgets the entries before this one.
  void trim(std::uint64_t number) {
    if (number > begin_) entries_.erase_begin(number - std::exchange(begin_, number));
  }

 private:
  [[nodiscard]] std::array<std::span<std::byte>, 2> pieces(std::uint64_t position, std::size_t length) const {
    const std::size_t first = std::min(length, kBytes - (position % kBytes));
    return {memory_.bytes().subspan(position % kBytes, first), memory_.bytes().first(length - first)};
  }

  SharedBuffer memory_;
  boost::circular_buffer<Entry> entries_{kEntries};
  std::uint64_t begin_ = 0;
  std::uint64_t position_ = 0;
};

}  // namespace tagwire::volume
