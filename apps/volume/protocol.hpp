// What a volume's client and server say to each other. docs/volumes.md describes it.
//
// The server writes a read's data to the request's target. It reads a write's data from there, and gives its
// verdict with a `finish`.
#pragma once

#include <algorithm>

#include "apps/service/fault.hpp"
#include "apps/service/protocol.hpp"

namespace tagwire::volume {

// Each of a server's threads has a region with this key, whose one byte is the thread's number.
inline constexpr Key kThreadKey{1};

// The most bytes in one read or write.
inline constexpr std::uint32_t kMaxTransfer = 1 << 20;
// The most commands that one client may have unanswered.
inline constexpr std::size_t kMaxDepth = 256;
inline constexpr std::size_t kMaxVolumes = 1024;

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
  list,  // gets a `Listing` of each volume that the client may read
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
  static constexpr std::uint8_t kRests = 16;   // `ping` of a writer whose guest has stopped, with all flushed
  static constexpr std::uint8_t kAnyVolume = 32;  // a server's only volume will do, whatever `volume` says
  static constexpr std::uint8_t kAllFlags = 63;

  std::uint16_t version = service::kVolume.version;
  Verb verb{};
  std::uint8_t flags = 0;
  std::uint32_t length = 0;
  Tag target{};
  // In a greeting, the random number that a writer has chosen for itself. Otherwise the epoch from the
  // client's last `Description`.
  std::uint64_t ticket = 0;
  std::uint64_t offset = 0;  // in `attach`, the `generation`
  std::uint64_t volume = 0;  // `number_of` its name, or its identity
};
static_assert(sizeof(Request) == 40 && offsetof(Request, target) == offsetof(service::RequestHead, target));

std::uint64_t number_of(std::string_view name);

// Text in a message is padded with zeros.
template <std::size_t Size>
void set_text(std::array<char, Size>& field, std::string_view text) {
  text.copy(field.data(), Size - 1);
}
inline std::string text_of(std::span<const char> field) {
  return {field.begin(), std::ranges::find(field, '\0')};
}
using AddressText = std::array<char, 64>;

// As a guest sees it, padded with zeros.
using Serial = std::array<char, 20>;

struct Description {
  // Only a probe finds that it answers or rests.
  enum class Writer : std::uint8_t { none, silent, answers, rests };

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
  std::uint32_t physical_block_size = 0;
  std::uint8_t threads = 0;
  std::uint8_t read_only = 0;
  std::uint8_t may_have_lost_writes = 0;  // of that writer's, which it has not repeated
  Writer writer_is{};
  Serial serial{};
  AddressText writer_address{};  // empty if it is not known
};

struct Listing {
  std::uint64_t size = 0;
  std::uint32_t reader_count = 0;
  std::uint32_t read_only = 0;
  std::array<char, 256> name{};
  AddressText writer{};
  std::array<AddressText, 8> readers{};  // the first few
};
static_assert(kMaxVolumes * sizeof(Listing) <= kMaxTransfer);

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
  no_volume,
  which_volume,
  timed_out,  // only the client itself says so
};
using Fault = service::Fault<Problem>;

// The cause and the cure.
std::string explain(Fault fault);

using service::Log;

}  // namespace tagwire::volume
