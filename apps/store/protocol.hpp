// What a store's client and server say to each other. docs/store.md describes it.
//
// Each request names a target of the client's, of at most one chunk, and the server's operation on that
// target is its answer. An object of several chunks is a *transfer*: several requests with one id.
#pragma once

#include <array>
#include <optional>
#include <string>

#include <tagwire/tagwire.hpp>

namespace tagwire::store {

inline constexpr Tag kRequestTag{0x73746f7265};  // "store"
inline constexpr std::uint16_t kVersion = 1;
inline constexpr std::size_t kChunk = 1 << 20;
// Requests of one transfer that may be unanswered.
inline constexpr std::size_t kWindow = 4;
inline constexpr std::size_t kMaxName = 1024;
// As the immediate data of an answer, in place of the object's size.
inline constexpr std::uint64_t kSizeUnknown = ~std::uint64_t{0};

enum class Verb : std::uint16_t { put = 1, get = 2, list = 3, remove = 4, abandon = 5 };

// The first request of a transfer has the name behind it. `abandon` has no target, and gets no answer.
struct Request {
  std::uint16_t version = kVersion;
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
  flush
};

// Why a request failed. It travels as the code of a `finish`.
struct Fault {
  Problem problem = Problem::none;
  std::uint16_t error_number = 0;  // Linux's

  static Fault from_errno(Problem problem) { return {problem, static_cast<std::uint16_t>(errno)}; }
  static Fault from_code(std::uint32_t code) {
    return {static_cast<Problem>(code & 0xffff), static_cast<std::uint16_t>(code >> 16)};
  }
  [[nodiscard]] std::uint32_t code() const {
    return static_cast<std::uint32_t>(problem) | (std::uint32_t{error_number} << 16);
  }
  explicit operator bool() const { return problem != Problem::none; }

  // The cause and the cure.
  [[nodiscard]] std::string describe() const;
};

// The server's own folder inside the store, which no name may start with.
inline constexpr std::string_view kOwnFolder = ".tagwire";

// A relative path with no empty, `.` or `..` part.
bool valid_name(std::string_view name);

}  // namespace tagwire::store
