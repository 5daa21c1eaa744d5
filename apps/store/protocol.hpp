// What a store's client and server say to each other. docs/store.md describes it.
//
// Each request names a target of the client's, of at most one chunk, and the server's operation on that
// target is its answer. Several requests with one id are a *transfer*.
//
// In version 1 a transfer is one put, get, listing or removal. In version 2 it is a *batch*. The client puts
// chunks of records (record.hpp), gets chunks of records in answer, and ends with `abandon`. It learns from a
// `hello` which version to use, since a server of version 1 refuses that. So does one whose file system has
// no extended attributes.
#pragma once

#include <array>
#include <optional>
#include <string>

#include <tagwire/tagwire.hpp>

#include "apps/service/fault.hpp"

namespace tagwire::store {

inline constexpr Tag kRequestTag{0x73746f7265};  // "store"
inline constexpr std::uint16_t kPlainVersion = 1;
inline constexpr std::uint16_t kBatchVersion = 2;
inline constexpr std::size_t kChunk = 1 << 20;
// Requests of one transfer that may be unanswered.
inline constexpr std::size_t kWindow = 4;
inline constexpr std::size_t kMaxName = 1024;
// The immediate data of an answer is the object's size for a get of version 1. Otherwise it is this while
// more is to come, and then 0.
inline constexpr std::uint64_t kSizeUnknown = ~std::uint64_t{0};

enum class Verb : std::uint16_t { put = 1, get = 2, list = 3, remove = 4, abandon = 5, hello = 6, flush = 7 };

// In version 1, the first request of a transfer has the name behind it.
// `abandon` has no target, and gets no answer.
struct Request {
  std::uint16_t version = kPlainVersion;
  Verb verb{};
  std::uint32_t last = 0;  // of a put
  Tag target{};
  std::uint64_t transfer = 0;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
};

enum class Problem : std::uint16_t {
  none,
  bad_request,
  bad_name,
  missing,
  symlink,
  not_a_file,
  busy,
  disk,
  flush,
  damaged,
  plain_server,
  withdrawn,  // by the client, in the middle of a put
};
using Fault = service::Fault<Problem>;

// The cause and the cure.
std::string explain(Fault fault);

// The server's own folder inside the store, which no name may start with.
inline constexpr std::string_view kOwnFolder = ".tagwire";

// A relative path with no empty, `.` or `..` part.
bool valid_name(std::string_view name);

// Whether a name is the prefix itself, or lies in the folder of that name. Every name is within "".
bool is_within(std::string_view name, std::string_view prefix);

}  // namespace tagwire::store
