// Answers `initiate` packets, checks `confirm` packets, and keeps the table of half-open handshakes.
#include "engine/transport/acceptor.hpp"

namespace tagwire::transport {
namespace {

constexpr std::size_t kMaxHalfOpen = 1024;

}  // namespace

Acceptor::Acceptor(HandshakeContext& context)
    : context_(context),
      limiter_(crypto::random_secret(context.config.entropy)),
      by_id_(kMaxHalfOpen, crypto::random_number(context.config.entropy)),
      by_address_(kMaxHalfOpen, crypto::random_number(context.config.entropy)),
      by_initiator_(kMaxHalfOpen, crypto::random_number(context.config.entropy)),
      pool_(kMaxHalfOpen) {}

void Acceptor::on_initiate(Address from, const wire::Header& header, Bytes body) {
  base::Stats& stats = context_.shared.stats;
  if (wire::kHeaderSize + body.size() < SmallPacket::kMaxSize) return stats.dropped_malformed.add();
  if (header.flags != context_.initiate_flags()) {
    stats.dropped_malformed.add();
    const bool same_version = (header.flags & ~wire::kNoSecurity) == wire::kVersion;
    if (same_version) stats.refused_wrong_security.add();
    context_.shared.instruments.refusals.note(from.ip,
                                              same_version ? Status::wrong_security : Status::incompatible);
    return context_.reject(from, same_version ? wire::Rejection::wrong_security : wire::Rejection::version,
                           header);
  }

  const Time now = context_.shared.now;
  const bool proven = limiter_.proves(header.number, from, now);
  if (!limiter_.admits(proven, now)) {
    stats.dropped_no_room.add();
    if (proven) return;
    return context_.reject(from, wire::Rejection::cookie,
                           {.session = header.session, .number = limiter_.cookie_for(from, now)});
  }
  limiter_.charge(proven, HandshakeLimiter::kKeyCheck, now);
  std::optional<crypto::Noise> noise = open_first(header, body);
  if (!noise) {
    stats.dropped_unauthentic.add();
    stats.refused_wrong_key.add();
    context_.shared.instruments.refusals.note(from.ip, Status::wrong_key);
    return context_.reject(from, wire::Rejection::wrong_key, header);
  }
  const auto initiator = static_cast<std::uint64_t>(header.session);
  if (const HalfOpen* known = by_initiator_.find(initiator, pack(from)))
    return context_.send(known->response);
  if (!context_.sessions.has_room_for(from)) {
    stats.dropped_no_room.add();
    return context_.reject(from, wire::Rejection::busy, header);
  }

  limiter_.charge(proven, HandshakeLimiter::kKeyExchange, now);
  const wire::SessionId id = context_.new_session_id();
  SmallPacket response(from, {wire::PacketType::respond, 0, header.session, 0},
                       crypto::Noise::kSecondOverhead + wire::Parameters::kSize);
  if (!noise->write_second(context_.new_ephemeral(), context_.config.credentials.identity,
                           context_.parameters(id, from), response.body())) {
    return stats.dropped_unauthentic.add();
  }

  if (pool_.available() == 0) erase(by_age_.front());
  HalfOpen& handshake = *pool_.create(*noise);
  handshake.id = id;
  handshake.response = response;
  by_id_.insert(handshake, static_cast<std::uint64_t>(id), pack(from));
  by_address_.insert(handshake, pack(from));
  by_initiator_.insert(handshake, initiator, pack(from));
  by_age_.push_back(handshake);
  context_.send(response);
}

std::optional<crypto::Noise> Acceptor::open_first(const wire::Header& header, Bytes body) const {
  const Credentials& credentials = context_.config.credentials;
  if (credentials.second_key) {
    // A failed try garbles what it reads.
    std::array<std::byte, wire::kMaxDatagram> copy;
    std::ranges::copy(body, copy.begin());
    crypto::Noise noise = HandshakeContext::start(header, *credentials.second_key);
    if (noise.read_first(std::span(copy).first(body.size()))) return noise;
  }
  crypto::Noise noise = HandshakeContext::start(header, credentials.cluster_key);
  return noise.read_first(body) ? std::optional(noise) : std::nullopt;
}

std::optional<Agreement> Acceptor::on_confirm(Address from, const wire::Header& header, Bytes body) {
  base::Stats& stats = context_.shared.stats;
  HalfOpen* handshake = by_id_.find(static_cast<std::uint64_t>(header.session), pack(from));
  if (handshake == nullptr) {
    if (context_.sessions.find(header.session) != nullptr) {
      stats.dropped_replayed.add();
    } else {
      stats.dropped_unknown_session.add();
      context_.reject(from, wire::Rejection::unknown_session, header);
    }
    return std::nullopt;
  }

  crypto::Noise noise = handshake->noise;
  const auto payload = noise.read_third(body);
  const auto remote = payload ? context_.read_remote(from, noise, *payload) : std::nullopt;
  if (!remote) {
    stats.dropped_unauthentic.add();
    return std::nullopt;
  }
  if (!context_.config.credentials.allows(remote->public_key)) {
    stats.dropped_unauthentic.add();
    stats.refused_not_allowed.add();
    context_.shared.instruments.refusals.note(from.ip, Status::not_allowed);
    context_.reject(from, wire::Rejection::not_allowed, header);
    erase(*handshake);
    return std::nullopt;
  }
  const crypto::Noise::Secrets secrets = noise.split();
  Agreement agreement{*remote, handshake->id, secrets.responder, secrets.initiator};
  // A handshake yields its keys once, so no replay of `confirm` can restart their packet numbers.
  erase(*handshake);
  return agreement;
}

void Acceptor::forget(Address address) {
  while (HalfOpen* handshake = by_address_.find(pack(address))) erase(*handshake);
}

void Acceptor::erase(HalfOpen& handshake) {
  by_id_.erase(handshake);
  by_address_.erase(handshake);
  by_initiator_.erase(handshake);
  pool_.destroy(handshake);
}

}  // namespace tagwire::transport
