// Generates ephemeral keys and session ids, checks a peer's parameters, and queues handshake packets.
#include "engine/transport/handshake.hpp"

namespace tagwire::transport {

HandshakeContext::HandshakeContext(const Config& endpoint_config, SessionTable& session_table,
                                   SessionContext& session_context)
    : config(endpoint_config),
      sessions(session_table),
      shared(session_context),
      incarnation_(crypto::random_number(config.entropy)),
      identity_salt_(crypto::random_secret(config.entropy)),
      queue_(kQueueSize) {}

crypto::Noise HandshakeContext::start(const wire::Header& initiate, const crypto::Secret& cluster_key) {
  std::array<std::byte, wire::kHeaderSize> prologue{};
  wire::write_header(prologue.data(), initiate);
  return {prologue, cluster_key};
}

crypto::KeyPair HandshakeContext::new_ephemeral() const {
  return crypto::KeyPair::from(crypto::random_secret(config.entropy));
}

wire::SessionId HandshakeContext::new_session_id() const {
  return wire::SessionId{(crypto::random_number(config.entropy) % wire::kSessionIdMask) + 1};
}

std::array<std::byte, wire::Parameters::kSize> HandshakeContext::parameters(wire::SessionId id,
                                                                            Address peer) const {
  const Session* current = sessions.find(peer);
  return wire::write_parameters({.session = id,
                                 .current_session = current != nullptr ? current->id() : wire::SessionId{},
                                 .incarnation = incarnation_,
                                 .features = config.features,
                                 .max_datagram = config.max_datagram,
                                 .max_requests = config.max_requests,
                                 .max_eager = config.max_eager});
}

std::optional<Remote> HandshakeContext::read_remote(Address from, const crypto::Noise& noise,
                                                    ConstBytes payload) const {
  const auto parameters = wire::read_parameters(payload);
  if (!parameters) return std::nullopt;
  const struct {
    PublicKey key;
    std::uint64_t incarnation;
  } name{noise.remote_identity(), parameters->incarnation};
  return Remote{.address = from,
                .public_key = name.key,
                .identity = crypto::short_hash(identity_salt_, std::as_bytes(std::span(&name, 1))) | 1,
                .parameters = *parameters};
}

bool HandshakeContext::is_self(const Remote& remote) const {
  return remote.parameters.incarnation == incarnation_ &&
         remote.public_key == config.credentials.identity.public_key;
}

bool HandshakeContext::outranks(const Remote& remote) const {
  return std::tie(incarnation_, config.credentials.identity.public_key) >
         std::tie(remote.parameters.incarnation, remote.public_key);
}

void HandshakeContext::send(const SmallPacket& packet) {
  if (queued_ - sent_ == kQueueSize) return shared.stats.dropped_no_room.add();
  queue_[queued_++ % kQueueSize] = packet;
}

[[gnu::cold, gnu::noinline]] void HandshakeContext::reject(Address to, wire::Rejection reason,
                                                           const wire::Header& cause) {
  if (crowded()) return;
  send({to, {wire::PacketType::reject, static_cast<std::uint8_t>(reason), cause.session, cause.number}, 0});
}

Outgoing HandshakeContext::pop_packet(Bytes buffer) {
  const SmallPacket& packet = queue_[sent_++ % kQueueSize];
  std::copy_n(packet.bytes.begin(), packet.size, buffer.begin());
  return {packet.to, static_cast<std::uint32_t>(packet.size)};
}

}  // namespace tagwire::transport
