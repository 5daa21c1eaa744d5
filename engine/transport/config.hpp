#pragma once

#include "engine/crypto/secret.hpp"

namespace tagwire::transport {

// What a node proves itself with.
struct Credentials {
  crypto::Secret cluster_key;
  crypto::KeyPair identity;
};

struct Config {
  Credentials credentials;
  crypto::Entropy entropy;
  std::uint32_t max_datagram = 0;  // the largest UDP payload that the link carries
  std::uint32_t max_peers = 0;
  Duration peer_timeout{};

  // The operations' limits, which the handshake tells the peer.
  std::uint32_t max_requests = 0;
  std::uint32_t max_eager = 0;
};

// A packet that was written to the caller's buffer, or none. It is returned in registers.
struct Outgoing {
  Address to;
  std::size_t size = 0;
  explicit operator bool() const { return size > 0; }
};

}  // namespace tagwire::transport
