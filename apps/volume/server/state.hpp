// A volume's state file: which disk it is, who may write it, and who has.
#pragma once

#include <algorithm>
#include <optional>

#include "apps/volume/protocol.hpp"

namespace tagwire::volume {

// A sector whose contents are known, so that other contents show even after a crash or on another host. It is
// struck out before the server changes that sector.
struct Witness {
  static constexpr std::size_t kBytes = 512;

  std::uint64_t offset = 0;
  std::uint32_t hash = 0;  // 0 for none

  bool operator==(const Witness&) const = default;
  static Witness of(std::uint64_t offset, std::span<const std::byte> bytes);
  [[nodiscard]] bool is_changed_by(const Request& change) const {
    return hash != 0 && offset < change.offset + change.length && change.offset < offset + kBytes;
  }
};

// The file is one line of one sector, which is overwritten in place.
struct State {
  static constexpr std::size_t kLength = 512;
  // The first are spread over the disk. The others are recent writes, by which a volume differs from its
  // clones.
  static constexpr std::size_t kSampled = 8;
  static constexpr std::size_t kWitnesses = 12;

  std::uint64_t identity = 0;  // 0 in a file of format 1, which has only `writer` and `attached`
  Serial serial{};
  std::uint64_t disk = 0;  // its label
  std::uint64_t self = 0;  // the label of the state file, which shows whether that has been moved too
  std::uint64_t size = 0;
  std::uint64_t modified = 0;  // of a file that the server is not writing, and otherwise 0
  std::uint64_t writer = 0;    // the ticket of the last attachment
  std::uint64_t author = 0;    // that of the last one that wrote
  std::uint32_t progress = 0;  // how many writes have become witnesses
  bool attached = false;       // the writer has not said that it is done
  bool dirty = false;          // it may have writes that are not flushed
  std::array<Witness, kWitnesses> witnesses{};
  std::uint32_t sector_size = 512;  // as guests see it, on which their partition tables depend

  // Nothing if the text is no state file.
  static std::optional<State> parse(const std::string& text);
  [[nodiscard]] std::string text() const;
  // Whether it claims anything that this change would make untrue.
  [[nodiscard]] bool forbids(const Request& change) const {
    return !dirty || modified != 0 || author != writer ||
           std::ranges::any_of(witnesses, [&](const Witness& each) { return each.is_changed_by(change); });
  }
};

}  // namespace tagwire::volume
