// Limits the CPU time that a flood of handshakes can take, with no state for any sender.
#pragma once

#include <algorithm>

#include "engine/crypto/secret.hpp"

namespace tagwire::transport {

// Handshake work is charged by its usual cost, since the engine reads no clock. Senders at large share 1/20
// of the time. When that is spent they get a cookie, which only their address can repeat, and those that
// bring one share a further 1/4.
class HandshakeLimiter {
 public:
  static constexpr Duration kKeyCheck = std::chrono::microseconds(20);
  static constexpr Duration kKeyExchange = std::chrono::microseconds(300);

  explicit HandshakeLimiter(const crypto::Secret& secret) : secret_(secret) {}

  [[nodiscard]] std::uint64_t cookie_for(Address from, Time now) const {
    const std::array<std::uint64_t, 2> input{
        pack(from), static_cast<std::uint64_t>(now.time_since_epoch() / kCookiePeriod)};
    return crypto::short_hash(secret_, std::as_bytes(std::span(input))) | 1;
  }

  [[nodiscard]] bool proves(std::uint64_t cookie, Address from, Time now) const {
    return cookie != 0 &&
           (cookie == cookie_for(from, now) || cookie == cookie_for(from, now - kCookiePeriod));
  }

  [[nodiscard]] bool admits(bool proven, Time now) const {
    return (proven ? proven_until_ : open_until_) < now + kBurst;
  }

  void charge(bool proven, Duration work, Time now) {
    Time& until = proven ? proven_until_ : open_until_;
    until = std::max(until, now) + (work * (proven ? 4 : 20));
  }

 private:
  static constexpr Duration kCookiePeriod = std::chrono::seconds(16);
  // How far ahead of the clock a share may be spent: 60 handshakes at large, and 300 with cookies.
  static constexpr Duration kBurst = std::chrono::milliseconds(400);

  crypto::Secret secret_;
  Time open_until_;
  Time proven_until_;
};

}  // namespace tagwire::transport
