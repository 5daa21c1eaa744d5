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
  describe = 1,  // the answer to this and the next two is a `Description`
  attach,        // become the writer, and fence the one before, if nothing has changed since `describe`
  resume,        // the same, but only for the client that is the writer already
  detach,        // flush, and record that the writer has left nothing unflushed
  read,
  write,
  flush,
  discard,
  write_zeroes,
  ping,  // asks whether the epoch still holds, and gets a `Description` too
};

constexpr bool attaches(Verb verb) { return verb == Verb::attach || verb == Verb::resume; }
constexpr bool greets(Verb verb) { return verb == Verb::describe || attaches(verb); }
constexpr bool gets_description(Verb verb) { return greets(verb) || verb == Verb::ping; }
constexpr bool changes_data(Verb verb) {
  return verb == Verb::write || verb == Verb::discard || verb == Verb::write_zeroes;
}

struct Request {
  static constexpr std::uint8_t kDurable = 1;  // flush the volume after the change, and only then answer
  static constexpr std::uint8_t kUnmap = 2;    // `write_zeroes` may free the space
  static constexpr std::uint8_t kProbe = 4;    // `describe` finds out whether the writer answers
  static constexpr std::uint8_t kPassing = 8;  // `attach` for a benchmark, which is forgotten when it ends

  std::uint16_t version = service::kVolume.version;
  Verb verb{};
  std::uint8_t flags = 0;
  std::uint32_t length = 0;
  Tag target{};
  // In a greeting, the random number that a writer has chosen for itself. Otherwise the epoch from the
  // client's last `Description`.
  std::uint64_t ticket = 0;
  std::uint64_t offset = 0;  // in `attach`, the `generation`
};
static_assert(sizeof(Request) == 32 && offsetof(Request, target) == offsetof(service::RequestHead, target));

// As a guest sees it, padded with zeros.
using Serial = std::array<char, 20>;

struct Description {
  // Only a probe finds that it answers.
  enum class Writer : std::uint8_t { none, silent, answers };

  std::uint64_t identity = 0;
  std::uint64_t size = 0;
  // New for each `attach` and `resume`, so that the server can tell a late request. If neither was asked or
  // granted, it is the identity, which allows only reads.
  std::uint64_t epoch = 0;
  std::uint64_t generation = 0;  // new whenever a writer comes, comes back or first writes
  std::uint64_t writer = 0;      // the ticket of the last attachment
  std::uint64_t author = 0;      // that of the last one that wrote
  std::uint32_t progress = 0;    // rises as the volume is written, so an older copy has less
  std::uint32_t block_size = 0;
  std::uint8_t read_only = 0;
  std::uint8_t may_have_lost_writes = 0;  // of that writer's, which it has not repeated
  Writer writer_is{};
  Serial serial{};
  std::array<char, 64> writer_address{};  // padded with zeros, and empty if it is not known
};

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
  gone,
  forbidden,
  timed_out,  // only the client itself says so
};
using Fault = service::Fault<Problem>;

// The cause and the cure.
std::string explain(Fault fault);

using service::Log;

}  // namespace tagwire::volume
