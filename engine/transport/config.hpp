// The transport's credentials and settings, and the type in which it returns an outgoing packet.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "engine/crypto/packet_key.hpp"

namespace tagwire::transport {

// What a node proves itself with.
struct Credentials {
  [[nodiscard]] bool allows(const PublicKey& key) const {
    return !allowed || key == identity.public_key || std::ranges::binary_search(*allowed, key);
  }

  crypto::Secret cluster_key;
  crypto::KeyPair identity;
  std::optional<crypto::Secret> second_key;               // during a roll-over
  std::shared_ptr<const std::vector<PublicKey>> allowed;  // sorted; null for any
  Security security = Security::gcm;
};

struct Config {
  Credentials credentials;
  crypto::Entropy entropy;
  std::uint32_t max_datagram = 0;  // the largest UDP payload that the link carries
  std::uint32_t max_peers = 0;
  Duration peer_timeout{};
  Duration idle_timeout = Duration::max();

  // The operations' limits, which the handshake tells the peer.
  std::uint32_t max_requests = 0;
  std::uint32_t max_eager = 0;
  std::uint64_t features = 0;

  // A key is changed after this many packets, or at the end of its epoch.
  std::uint64_t packets_per_key = ~std::uint64_t{0};
};

// A packet that was written to the caller's buffer, or none. It is returned in registers.
struct Outgoing {
  Address to;
  std::uint32_t size = 0;
  std::uint8_t source_port = 0;  // 0 for the endpoint's own, or which of the link's spare ones
  explicit operator bool() const { return size > 0; }
};

}  // namespace tagwire::transport
