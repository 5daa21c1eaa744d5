#pragma once

#include "engine/crypto/gcm.hpp"
#include "engine/wire/packet.hpp"

namespace tagwire::crypto {

// Protects the data packets of one direction of one session: AES-128-GCM, with the header as associated
// data and the packet number as the nonce.
class PacketKey {
 public:
  static constexpr std::string_view kCipherName = "AES-128-GCM";

  explicit PacketKey(const Secret& traffic_secret) : gcm_(key_from(traffic_secret), Gcm::KeySize::bits128) {}

  // `packet` is a header, frames, and room for the tag.
  void seal(std::uint64_t number, Bytes packet) const {
    gcm_.seal(number, packet.first(wire::kHeaderSize), packet.subspan(wire::kHeaderSize));
  }

  // Decrypts in place. `packet` is at least a header long.
  [[nodiscard]] bool open(std::uint64_t number, Bytes packet) const {
    return gcm_.open(number, packet.first(wire::kHeaderSize), packet.subspan(wire::kHeaderSize));
  }

 private:
  static Secret key_from(const Secret& traffic_secret) {
    Secret key;
    hkdf(traffic_secret, {}, {&key});
    return key;
  }

  Gcm gcm_;
};

}  // namespace tagwire::crypto
