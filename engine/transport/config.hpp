// The transport's credentials and settings, and the type in which it returns an outgoing packet.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>

#include <boost/container/static_vector.hpp>

#include "engine/crypto/packet_key.hpp"
#include "engine/transport/allow_list.hpp"
#include "engine/wire/frames.hpp"
#include "engine/wire/packet.hpp"

namespace tagwire::transport {

// What a node proves itself with.
struct Credentials {
  [[nodiscard]] bool allows(const PublicKey& key, const Ip& ip) const {
    const auto admits = [&](const auto& list) { return !list || list->allows(key, ip); };
    return (key == node_key.value_or(identity.public_key) || admits(allowed)) &&
           (key == identity.public_key || std::ranges::all_of(also_allowed, admits));
  }

  // Two during a rotation. With no security, one of zeros.
  boost::container::static_vector<crypto::Secret, 2> cluster_keys{crypto::Secret()};
  crypto::KeyPair identity;
  std::shared_ptr<const AllowList> allowed;  // null for any
  Security security = Security::gcm;
  // Those of a daemon's client, and of one endpoint.
  boost::container::static_vector<std::shared_ptr<const AllowList>, 2> also_allowed{};
  std::optional<PublicKey> node_key{};  // if `identity` is the endpoint's own
};

// The link's MTU on the way to a peer. It is asked when a session starts or moves.
using MtuSource = std::function<std::uint32_t(const AddressPair&)>;

// How much can wait in the link's ring or socket until the engine takes it.
struct ReceiveRoom {
  std::size_t bytes = wire::Advice::kUsualRoom;
  std::size_t packets = bytes;
};

inline constexpr pmd_glue::OwnLinks kOneLink;

struct Config {
  // The largest UDP payload on that way.
  [[nodiscard]] std::uint32_t datagram_for(const AddressPair& ends) const {
    const std::size_t overhead = ends.remote.ip.udp_overhead();
    return static_cast<std::uint32_t>(
        std::clamp<std::size_t>(mtu_towards(ends), wire::kMinDatagram + overhead, wire::kMaxMtu) - overhead);
  }

  Credentials credentials;
  crypto::Entropy entropy;
  MtuSource mtu_towards;
  std::uint16_t port = 0;  // the endpoint's own
  Share share;
  std::uint32_t max_peers = 0;
  Duration peer_timeout{};
  // No longer than that. It applies once a packet has bounced, and it sets the pace of pings and retries.
  Duration dead_timeout = peer_timeout;
  Duration idle_timeout = Duration::max();

  std::size_t max_window = wire::Advice::kUsualRoom;
  ReceiveRoom receive_room;
  bool joins = false;  // the link sends packets of one size as one, so a little padding pays
  // How far the time of day is ahead of the engine's time. Its owner keeps it up to date.
  const Duration* wall_clock = nullptr;
  const pmd_glue::OwnLinks* links = &kOneLink;  // likewise
  // What each handshake is charged, since the engine reads no clock.
  Duration key_exchange = std::chrono::microseconds(150);

  // The operations' limits, which the handshake tells the peer.
  std::uint32_t max_requests = 0;
  std::uint32_t max_eager = 0;
  std::uint64_t features = 0;

  // A key is changed after this many packets, or at the end of its epoch.
  std::uint64_t packets_per_key = ~std::uint64_t{0};
};

// Where the packets go that were added to the caller's burst, if any were. It is returned in registers.
struct Outgoing {
  const AddressPair* to = nullptr;  // valid until the next call of the transport
  std::uint8_t source_port = 0;     // 0 for the endpoint's own, or which of the link's spare ones
  bool apart = false;               // the peer cannot take them joined
  bool beside = false;              // the session's first path is still in use
  explicit operator bool() const { return to != nullptr; }
};

}  // namespace tagwire::transport
