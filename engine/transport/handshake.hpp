// What the two roles of the handshake share.
#pragma once

#include <vector>

#include "engine/crypto/noise.hpp"
#include "engine/transport/session_table.hpp"

namespace tagwire::transport {

// A handshake or reject packet.
struct SmallPacket {
  SmallPacket() = default;
  SmallPacket(const AddressPair& destination, const wire::Header& header, std::size_t body_size)
      : to(destination), size(wire::kHeaderSize + body_size) {
    wire::write_header(bytes.data(), header);
  }
  [[nodiscard]] Bytes body() { return std::span(bytes).subspan(wire::kHeaderSize, size - wire::kHeaderSize); }

  AddressPair to;
  std::size_t size = 0;
  std::uint8_t source_port = 0;
  std::array<std::byte, wire::kInitiateSize + sizeof(std::uint16_t)> bytes{};
};

// This endpoint's part in handshakes: who it is, and the packets that wait to go out. These have their
// own reserve, so connecting never competes with data for memory.
class HandshakeContext {
 public:
  HandshakeContext(const Config& endpoint_config, SessionTable& session_table,
                   SessionContext& session_context);

  // Starts a handshake whose first packet has this header. The header is the Noise prologue.
  [[nodiscard]] static crypto::Noise start(const wire::Header& initiate, const crypto::Secret& cluster_key);
  [[nodiscard]] std::uint8_t initiate_flags() const {
    return config.credentials.security == Security::none ? wire::kVersion | wire::kNoSecurity
                                                         : wire::kVersion;
  }
  [[nodiscard]] crypto::KeyPair new_ephemeral() const;
  // `theirs` is the byte that leads to the member at the other end, as `Share` describes.
  [[nodiscard]] wire::SessionId new_session_id(std::uint8_t theirs) const;

  [[nodiscard]] std::uint64_t hash_of(const AddressPair& ends) const;
  // With a session id, this finds a handshake. It leaves out the port, since a packet may come from a spare
  // one.
  [[nodiscard]] static std::uint64_t scope_of(const AddressPair& ends) {
    return ends.remote.ip.with_scope(0).hash();
  }

  // `current` is the id of the session that the handshake would replace or continue, or 0.
  [[nodiscard]] std::array<std::byte, wire::Parameters::kSize> parameters(wire::SessionId id,
                                                                          const AddressPair& ends,
                                                                          wire::SessionId current) const;
  // The result has no peer yet.
  [[nodiscard]] std::optional<Remote> read_remote(const AddressPair& ends, const crypto::Noise& noise,
                                                  ConstBytes payload) const;
  [[nodiscard]] bool is_self(const Remote& remote) const;
  // Of two handshakes that cross, the one that the greater side started goes on.
  [[nodiscard]] bool outranks(const Remote& remote) const;

  // A packet that finds the queue full is dropped, and the handshake's timer repeats it.
  void send(const SmallPacket& packet, std::uint8_t source_port = 0);
  void reject(const AddressPair& to, wire::Rejection reason, const wire::Header& cause);
  // What can wait, or be left out, leaves half of the queue to the answers that cannot.
  [[nodiscard]] bool crowded() const { return queued_ - sent_ >= kQueueSize / 2; }
  [[nodiscard]] bool has_packets() const { return queued_ != sent_; }
  Outgoing pop_packet(Bursts bursts);

  const Config& config;
  SessionTable& sessions;
  SessionContext& shared;
  std::uint64_t incarnation;

 private:
  static constexpr std::size_t kQueueSize = 256;

  std::vector<SmallPacket> queue_;
  std::size_t queued_ = 0;
  std::size_t sent_ = 0;
};

}  // namespace tagwire::transport
