// The copy log: what the daemon asks a client to do with its ordinary memory, in the order that it must be
// done.
//
// The log is a chain of chunks in the endpoint's shared file. The daemon writes records and the client
// carries them out. A chunk is used again as soon as the client has left it, so a client that keeps up
// touches only two or three.
#pragma once

#include "engine/ipc/layout.hpp"

namespace tagwire::ipc {

struct CopyRecord {
  enum class Op : std::uint8_t {
    jump,     // the next record is at `place`
    store,    // `length` bytes follow, for `address`
    load,     // copy `length` bytes from `address` to `place`, which is in the read cache
    request,  // a `BounceRequest` of `length` bytes follows
  };
  static constexpr std::size_t kAlign = 16;
  static constexpr std::size_t kChunk = 64 << 10;
  static constexpr std::size_t padded(std::size_t size) { return (size + kAlign - 1) / kAlign * kAlign; }

  CopyRecord() = default;
  CopyRecord(Op op, std::uint64_t in_client, std::size_t length, std::uint64_t place = 0)
      : address(in_client), packed(place | (length << 40) | (static_cast<std::uint64_t>(op) << 60)) {}

  // An offset in the shared file.
  [[nodiscard]] std::uint64_t place() const { return packed << 24 >> 24; }
  [[nodiscard]] std::size_t length() const { return packed << 4 >> 44; }
  [[nodiscard]] Op op() const { return static_cast<Op>(packed >> 60); }

  std::uint64_t address;
  std::uint64_t packed;
};
static_assert(sizeof(CopyRecord) == CopyRecord::kAlign && sizeof(CopyRecord) == sizeof(Layout::first_record));

}  // namespace tagwire::ipc
