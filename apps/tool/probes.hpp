// Any endpoint answers a write to the probe tag by refusing it. That is all that pings and generated traffic
// need.
#pragma once

#include "apps/tool/calls.hpp"
#include "engine/base/address_table.hpp"
#include "engine/daemon/ping_responder.hpp"
#include "engine/runtime/address.hpp"
#include "engine/wire/frames.hpp"
#include "engine/wire/packet.hpp"

namespace tagwire::tool {

// The most that fits in one packet. Of a longer write only that much would be sent.
inline std::size_t largest_probe(std::uint32_t mtu, Address peer) {
  return mtu - base::ip_of(peer.ip).udp_overhead() - wire::kHeaderSize - wire::kAuthTagSize -
         wire::head_size(0);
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

struct FirstProbe {
  Peer peer;
  Status status{};
  Clock::duration took{};
};

// Connects to `HOST[:PORT]`, on an endpoint that has nothing else under way. Without a port, it tries the
// daemon's own too, if nothing answers soon on the default one.
inline FirstProbe first_probe(Endpoint& endpoint, const std::string& address, ConstBuffers data = {}) {
  const Address given = Address::parse(address);
  const std::array peers{Peer(given), Peer({given.ip, daemon::kPingPort})};
  std::array<Operation, 2> probes{post_probe(endpoint, peers[0], data), {}};
  if (!probes[0]) return {peers[0], probes[0].status()};
  std::array started{Clock::now(), Clock::now()};
  Completion done;
  const bool slow = endpoint.wait({&done, 1}, 200ms) == 0 || done.kind == Kind::daemon;
  if (slow && !runtime::AddressText(address).port) {
    started[1] = Clock::now();
    probes[1] = post_probe(endpoint, peers[1], data);
  }
  if (slow) done = next_completion(endpoint);
  const std::size_t first = done.peer.address() == given ? 0 : 1;
  const FirstProbe result{peers[first], outcome_of_probe(done), Clock::now() - started[first]};
  if (probes[1]) {
    endpoint.cancel(probes[1 - first]);
    next_completion(endpoint);
  }
  return result;
}

// For a person at a terminal, who does not want to wait for the usual timeout.
inline constexpr EndpointOptions kProbing{
    .max_operations = 16384, .max_peers = 16, .peer_timeout = 3s, .linger = 0s};

}  // namespace tagwire::tool
