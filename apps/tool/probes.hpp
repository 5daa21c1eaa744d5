// Any endpoint answers a write to the probe tag by refusing it. That is all that pings and generated traffic
// need.
#pragma once

#include "apps/tool/calls.hpp"
#include "engine/wire/frames.hpp"
#include "engine/wire/packet.hpp"

namespace tagwire::tool {

// The most that fits in one packet. Of a longer write only that much would be sent.
inline std::size_t largest_probe(std::uint32_t mtu) {
  return mtu - wire::kIpUdpOverhead - wire::kHeaderSize - wire::kAuthTagSize - wire::head_size(0);
}

inline Operation post_probe(Endpoint& endpoint, const Peer& peer, ConstBuffers data = {}) {
  return endpoint.write(peer, Tag{wire::kProbeTag}, data);
}

inline Status outcome_of_probe(const Completion& done) {
  return done.status == Status::no_target ? Status::ok : done.status;
}

// On an endpoint that has nothing else under way.
inline Status probe(Endpoint& endpoint, const Peer& peer, ConstBuffers data = {}) {
  const Operation operation = post_probe(endpoint, peer, data);
  return operation ? outcome_of_probe(next_completion(endpoint)) : operation.status();
}

// For a person at a terminal, who does not want to wait for the usual timeout.
inline constexpr EndpointOptions kProbing{
    .max_operations = 16384, .max_peers = 16, .peer_timeout = 3s, .linger = 0s};

}  // namespace tagwire::tool
