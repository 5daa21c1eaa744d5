// What a volume's client and server say to each other. docs/volumes.md describes it.
//
// Each request names a target of the client's. The server writes a read's data to that target. It reads a
// write's data from it, and gives its verdict with a `finish`. Numbers are little-endian.
#pragma once

#include <array>
#include <functional>

#include <tagwire/tagwire.hpp>

#include "apps/service/fault.hpp"

namespace tagwire::volume {

inline constexpr Tag kRequestTag{0x766f6c756d65};  // "volume"
inline constexpr std::uint16_t kVersion = 1;
// The most bytes in one read or write.
inline constexpr std::uint32_t kMaxTransfer = 1 << 20;
// The most commands that one client may have unanswered.
inline constexpr std::size_t kMaxDepth = 256;

enum class Verb : std::uint8_t {
  attach = 1,  // become the writer, and fence the one before; the answer is a `Description`
  resume,      // the same, but only for the client that is the writer already
  detach,      // flush, and record that the writer has left nothing unflushed
  read,
  write,
  flush,
  discard,
  write_zeroes,
  ping,  // only asks whether the epoch still holds
};

constexpr bool attaches(Verb verb) { return verb == Verb::attach || verb == Verb::resume; }
constexpr bool changes_data(Verb verb) {
  return verb == Verb::write || verb == Verb::discard || verb == Verb::write_zeroes;
}

struct Request {
  static constexpr std::uint8_t kDurable = 1;  // flush the volume after the change, and only then answer
  static constexpr std::uint8_t kUnmap = 2;    // `write_zeroes` may free the space

  std::uint16_t version = kVersion;
  Verb verb{};
  std::uint8_t flags = 0;
  std::uint32_t length = 0;
  Tag target{};
  // In `attach` and `resume`, the random number that the writer has chosen for itself. Otherwise the epoch
  // from its last `Description`. A client that only reads always gives 0.
  std::uint64_t ticket = 0;
  std::uint64_t offset = 0;
};
static_assert(sizeof(Request) == 32);

struct Description {
  std::uint64_t size = 0;
  // New for each `attach` and `resume`, so that the server can tell a late request. It is 0 for a reader.
  std::uint64_t epoch = 0;
  std::uint64_t identity = 0;  // a hash of the path, by which a reader knows the volume again
  std::uint32_t block_size = 0;
  // The writer before this one had writes that the server may have lost, and has not repeated them.
  std::uint32_t may_have_lost_writes = 0;
  std::array<char, 24> name{};  // the start of the file's name, padded with zeros
};
static_assert(sizeof(Description) == 56);

enum class Problem : std::uint16_t {
  none,
  bad_request,
  out_of_range,
  read_only,
  fenced,
  old_epoch,
  unknown_writer,
  busy,
  disk,
  timed_out,  // only the client itself says so
};
using Fault = service::Fault<Problem>;

// The cause and the cure.
std::string explain(Fault fault);

// Takes one line for an operator.
using Log = std::function<void(const std::string&)>;

// Never 0.
std::uint64_t new_ticket();

}  // namespace tagwire::volume
