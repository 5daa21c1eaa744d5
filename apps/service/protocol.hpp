// What the messages of the store and of volumes have in common.
//
// A request is one short message under its service's tag. It starts with the protocol's version, and names a
// target of the client's. The server's operation on that target is the answer. Numbers are little-endian.
#pragma once

#include <chrono>
#include <functional>
#include <random>
#include <string>
#include <utility>

#include <fmt/format.h>

#include <tagwire/tagwire.hpp>

namespace tagwire::service {

using Clock = std::chrono::steady_clock;

// Takes one line for an operator.
using Log = std::function<void(const std::string&)>;

struct Service {
  Tag tag{};
  std::uint16_t version = 0;
  std::string_view command;  // that serves it
};
inline constexpr Service kStore{Tag{0x73746f7265}, 3, "tagwire store serve"};      // "store"
inline constexpr Service kVolume{Tag{0x766f6c756d65}, 3, "tagwire volume serve"};  // "volume"

// The start of every request in every version, so that a server can refuse one that it does not understand.
struct RequestHead {
  std::uint16_t version = 0;
  std::array<std::byte, 6> own{};
  Tag target{};
};

// The code of a `finish` for a request that was meant for the other service.
inline constexpr std::uint32_t kOtherService = 0xffff;

// How users see an identity.
inline std::string identity_text(std::uint64_t identity) { return fmt::format("{:016x}", identity); }

// Never 0.
inline std::uint64_t random_id() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>(1)(device);
}

}  // namespace tagwire::service
