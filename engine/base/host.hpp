// How the engine and its caller name a peer to each other.
//
// An `Address` has 32 bits for the host, which hold an IPv4 address as it is. Every other host has a number
// from 224.0.0.0/4, where no peer can be:
//
// - In work, it is an *entry* of the program's address table. The engine never reads that table. It gets the
//   `Host` beside the work, and only repeats the number in the work's completions.
// - In a completion, a peer that the program has not named goes by its *handle* in the endpoint's table of
//   peers. The first completion with a handle introduces it, and has the `Host` beside it.
#pragma once

#include "engine/base/types.hpp"

namespace tagwire::base {

// It lies in the memory that the daemon shares with a client.
struct Host {
  [[nodiscard]] bool keyed() const { return key != PublicKey{}; }
  auto operator<=>(const Host&) const = default;

  Ip ip;
  Ip via{};         // set for a peer's further session, which came to this other address of ours
  PublicKey key{};  // the key that the host must prove, or zeros for any
};
static_assert(sizeof(Host) == 64);

inline constexpr std::uint32_t kFirstEntry = 0xe0000000;
inline constexpr std::uint32_t kFirstHandle = 0xe8000000;
inline constexpr std::uint32_t kIntroduction = 0x04000000;  // a bit of a handle
inline constexpr std::uint32_t kMaxHandles = kIntroduction;

constexpr bool is_ipv4(std::uint32_t number) { return number >> 28 != kFirstEntry >> 28; }
constexpr bool has_handle(tw_address address) { return address >> 43 == kFirstHandle >> 27; }
constexpr std::uint32_t handle_in(tw_address address) { return (address >> 16) % kMaxHandles; }
constexpr bool introduces(tw_address address) {
  return address >> 42 == (kFirstHandle | kIntroduction) >> 26;
}

// Whether the host needs no number but its IPv4 address.
inline bool is_ipv4(const Host& host) {
  return host.ip.is_v4() && is_ipv4(host.ip.to_v4()) && host == Host{host.ip};
}

}  // namespace tagwire::base
