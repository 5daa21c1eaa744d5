// Generates ephemeral keys and session ids, checks a peer's parameters, and queues handshake packets.
#include "engine/transport/handshake.hpp"

namespace tagwire::transport {

static_assert(Share::kInitiate == static_cast<int>(wire::PacketType::initiate) &&
              Share::kInitiate == static_cast<int>(wire::Rejection::unknown_session) &&
              Share::kDetour == static_cast<int>(wire::PacketType::detour) &&
              Share::kDetour == static_cast<int>(wire::Rejection::not_allowed) &&
              Share::kReject == static_cast<int>(wire::PacketType::reject));

HandshakeContext::HandshakeContext(const Config& endpoint_config, SessionTable& session_table,
                                   SessionContext& session_context)
    : config(endpoint_config),
      sessions(session_table),
      shared(session_context),
      incarnation(crypto::random_number(config.entropy)),
      queue_(kQueueSize) {}

crypto::Noise HandshakeContext::start(const wire::Header& initiate, const crypto::Secret& cluster_key) {
  std::array<std::byte, wire::kHeaderSize> prologue{};
  wire::write_header(prologue.data(), initiate);
  return {prologue, cluster_key};
}

crypto::KeyPair HandshakeContext::new_ephemeral() const {
  return crypto::KeyPair::from(crypto::random_secret(config.entropy));
}

wire::SessionId HandshakeContext::new_session_id(std::uint8_t theirs) const {
  const std::uint64_t random = crypto::random_number(config.entropy) & wire::kSessionIdMask;
  return wire::SessionId{(std::max<std::uint64_t>(random >> 16, 1) << 16) | (std::uint64_t{theirs} << 8) |
                         config.share.own(random & 0xff, 0xff)};
}

std::uint64_t HandshakeContext::hash_of(const AddressPair& ends) const {
  const struct {
    Ip remote;
    Ip local;
    std::uint64_t port;
  } fields{ends.remote.ip, ends.local, ends.remote.port};
  return shared.hash_of(fields);
}

std::array<std::byte, wire::Parameters::kSize> HandshakeContext::parameters(wire::SessionId id,
                                                                            const AddressPair& ends,
                                                                            wire::SessionId current) const {
  return wire::write_parameters({.session = id,
                                 .current_session = current,
                                 .incarnation = incarnation,
                                 .features = config.features,
                                 .max_datagram = config.datagram_for(ends),
                                 .max_requests = config.max_requests,
                                 .max_eager = config.max_eager});
}

std::optional<Remote> HandshakeContext::read_remote(const AddressPair& ends, const crypto::Noise& noise,
                                                    ConstBytes payload) const {
  const auto parameters = wire::read_parameters(payload);
  if (!parameters) return std::nullopt;
  const struct {
    PublicKey key;
    std::uint64_t incarnation;
  } name{noise.remote_identity(), parameters->incarnation};
  return Remote{.ends = ends,
                .public_key = name.key,
                .key_hash = shared.hash_of(name.key),
                .identity = config.share.own(std::max(shared.hash_of(name), Share::kMostMembers), UINT64_MAX),
                .parameters = *parameters};
}

bool HandshakeContext::is_self(const Remote& remote) const {
  return remote.parameters.incarnation == incarnation &&
         remote.public_key == config.credentials.identity.public_key;
}

bool HandshakeContext::outranks(const Remote& remote) const {
  return std::tie(incarnation, config.credentials.identity.public_key) >
         std::tie(remote.parameters.incarnation, remote.public_key);
}

void HandshakeContext::send(const SmallPacket& packet, std::uint8_t source_port) {
  if (queued_ - sent_ == kQueueSize) return shared.stats.dropped_no_room.add();
  SmallPacket& copy = queue_[queued_++ % kQueueSize] = packet;
  copy.source_port = source_port;
  if (source_port == 0 || copy.bytes[0] != static_cast<std::byte>(wire::PacketType::initiate)) return;
  // A spare port hears no answer, so the responder must be told where to send it.
  copy.bytes[0] = static_cast<std::byte>(wire::PacketType::detour);
  std::byte* end = &copy.bytes[copy.size];
  wire::put<std::uint16_t>(end, config.port);
  copy.size += sizeof config.port;
}

[[gnu::cold, gnu::noinline]] void HandshakeContext::reject(const AddressPair& to, wire::Rejection reason,
                                                           const wire::Header& cause) {
  if (crowded()) return;
  send({to, {wire::PacketType::reject, static_cast<std::uint8_t>(reason), cause.session, cause.number}, 0});
}

// A packet whose link is behind goes to the back, for as long as there is plenty of room.
Outgoing HandshakeContext::pop_packet(Bursts bursts) {
  const SmallPacket& packet = queue_[sent_++ % kQueueSize];
  Burst* const burst = bursts[packet.to.link];
  if (burst == nullptr) {
    if (queued_ - sent_ < kQueueSize / 4) queue_[queued_++ % kQueueSize] = packet;
    return {};
  }
  std::copy_n(packet.bytes.begin(), packet.size, burst->add(packet.size).begin());
  return {&packet.to, packet.source_port, /*apart=*/true};
}

}  // namespace tagwire::transport
