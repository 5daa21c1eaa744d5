// What a volume's client and server say to each other. docs/volumes.md describes it.
//
// The server writes a read's data to the request's target. It reads a write's data from there, and gives its
// verdict with a `finish`.
#pragma once

#include "apps/service/fault.hpp"
#include "apps/service/protocol.hpp"

namespace tagwire::volume {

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

  std::uint16_t version = service::kVolume.version;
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

using service::Log;

}  // namespace tagwire::volume
