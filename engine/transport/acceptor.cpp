// Queues and answers `initiate` packets, checks `confirm` packets, and keeps the table of half-open
// handshakes.
#include "engine/transport/acceptor.hpp"

namespace tagwire::transport {
namespace {

// More than a second's worth of key exchanges, which is the longest that an initiator stays away.
constexpr std::size_t kMaxHalfOpen = 8192;
// With this many under way, a place goes only to a sender that has shown its address to be its own.
constexpr std::size_t kWithoutCookie = 64;
// A queue this short is worked off before an initiator's retries matter.
constexpr std::size_t kShortQueue = 256;
constexpr Duration kTimeToConfirm = std::chrono::seconds(5);

std::size_t half_open_limit(const Config& config) {
  return std::clamp<std::size_t>(config.max_peers, 2 * kWithoutCookie, kMaxHalfOpen);
}

}  // namespace

Acceptor::Acceptor(HandshakeContext& context)
    : context_(context),
      limiter_(crypto::random_secret(context.config.entropy), context.config.key_exchange),
      by_id_(half_open_limit(context.config), crypto::random_number(context.config.entropy)),
      by_address_(half_open_limit(context.config), crypto::random_number(context.config.entropy)),
      by_initiator_(half_open_limit(context.config), crypto::random_number(context.config.entropy)),
      pool_(half_open_limit(context.config)) {}

void Acceptor::on_initiate(const AddressPair& from, const wire::Header& header, Bytes body) {
  base::Stats& stats = context_.shared.stats;
  if (wire::kHeaderSize + body.size() < wire::kInitiateSize) return stats.dropped_malformed.add();
  if (!has_right_version(from, header)) return;
  const auto initiator = static_cast<std::uint64_t>(header.session);
  const std::uint64_t sender = context_.hash_of(from);
  if (HalfOpen* known = by_initiator_.find(initiator, sender)) return on_repeat(*known, header);
  if (!admits(from, header, sender)) return stats.dropped_no_room.add();

  const std::optional<Opened> opened = open_first(header, body);
  if (!opened) {
    stats.dropped_unauthentic.add();
    stats.refused_wrong_key.add();
    context_.shared.instruments.refusals.note(from.remote.ip, Status::wrong_key);
    return context_.reject(from, wire::Rejection::wrong_key, header);
  }
  HalfOpen* const handshake =
      context_.sessions.has_room_beside(context_.sessions.find(from)) ? pool_.create(*opened) : nullptr;
  if (handshake == nullptr) {
    stats.dropped_no_room.add();
    return context_.reject(from, wire::Rejection::busy, header);
  }
  handshake->ends = from;
  handshake->initiator = header.session;
  by_address_.insert(*handshake, sender);
  by_initiator_.insert(*handshake, initiator, sender);
  waiting_.push_back(*handshake);
  ++queue_length_;
}

// This and the next answer a sender that they turn away.
bool Acceptor::has_right_version(const AddressPair& from, const wire::Header& header) {
  if (header.flags == context_.initiate_flags()) return true;
  context_.shared.stats.dropped_malformed.add();
  const bool same_version = (header.flags & ~wire::kNoSecurity) == wire::kVersion;
  if (same_version) context_.shared.stats.refused_wrong_security.add();
  context_.shared.instruments.refusals.note(from.remote.ip,
                                            same_version ? Status::wrong_security : Status::incompatible);
  context_.reject(from, same_version ? wire::Rejection::wrong_security : wire::Rejection::version, header);
  return false;
}

bool Acceptor::admits(const AddressPair& from, const wire::Header& header, std::uint64_t sender) {
  const Time now = context_.shared.now;
  while (!answered_.empty() && answered_.front().answered_at + kTimeToConfirm <= now)
    erase(answered_.front());
  const bool proven = limiter_.proves(header.number, sender, now);
  if ((proven ? pool_.available() > 0 : pool_.size() < kWithoutCookie) &&
      limiter_.charge_key_check(proven, now))
    return true;
  if (proven) {
    context_.reject(from, wire::Rejection::wait, header);
  } else {
    context_.reject(from, wire::Rejection::cookie,
                    {.session = header.session, .number = limiter_.cookie_for(sender, now)});
  }
  return false;
}

void Acceptor::on_repeat(HalfOpen& handshake, const wire::Header& header) {
  if (handshake.answered_at == kNever) {
    if (queue_length_ > kShortQueue) context_.reject(handshake.ends, wire::Rejection::wait, header);
    return;
  }
  if (context_.shared.now >= handshake.answered_at + SourcePortPicker::kPatience) handshake.ports.change();
  context_.send(handshake.response, handshake.ports.port());
}

void Acceptor::run_timers() {
  const Time now = context_.shared.now;
  if (next_deadline() > now) return;
  limiter_.charge_exchange(now, context_.shared.instruments.needed_at, context_.shared.unseen);
  HalfOpen& handshake = waiting_.front();
  handshake.id = context_.new_session_id(static_cast<std::uint8_t>(handshake.initiator));
  handshake.response = {handshake.ends,
                        {wire::PacketType::respond, 0, handshake.initiator, 0},
                        crypto::Noise::kSecondOverhead + wire::Parameters::kSize};
  const Session* const current = context_.sessions.find_current(handshake.ends);
  const auto parameters = context_.parameters(handshake.id, handshake.ends,
                                              current != nullptr ? current->id() : wire::SessionId{});
  if (!handshake.noise.write_second(context_.new_ephemeral(), context_.config.credentials.identity,
                                    parameters, handshake.response.body())) {
    context_.shared.stats.dropped_unauthentic.add();
    return erase(handshake);
  }
  waiting_.pop_front();
  --queue_length_;
  handshake.answered_at = now;
  answered_.push_back(handshake);
  by_id_.insert(handshake, static_cast<std::uint64_t>(handshake.id),
                HandshakeContext::scope_of(handshake.ends));
  context_.send(handshake.response);
}

std::optional<Acceptor::Opened> Acceptor::open_first(const wire::Header& header, ConstBytes body) const {
  for (const crypto::Secret& key : context_.config.credentials.cluster_keys) {
    // A failed try garbles what it reads.
    std::array<std::byte, wire::kMaxDatagram> copy;
    std::ranges::copy(body, copy.begin());
    crypto::Noise noise = HandshakeContext::start(header, key);
    if (noise.read_first(std::span(copy).first(body.size()))) return Opened{noise, &key};
  }
  return std::nullopt;
}

std::optional<Agreement> Acceptor::on_confirm(const AddressPair& from, const wire::Header& header,
                                              Bytes body) {
  base::Stats& stats = context_.shared.stats;
  HalfOpen* handshake =
      by_id_.find(static_cast<std::uint64_t>(header.session), HandshakeContext::scope_of(from));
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
  const auto remote = payload ? context_.read_remote(handshake->ends, noise, *payload) : std::nullopt;
  if (!remote) {
    stats.dropped_unauthentic.add();
    return std::nullopt;
  }
  if (!context_.config.credentials.allows(remote->public_key, from.remote.ip)) {
    stats.dropped_unauthentic.add();
    stats.refused_not_allowed.add();
    context_.shared.instruments.refusals.note(from.remote.ip, Status::not_allowed);
    context_.reject(handshake->ends, wire::Rejection::not_allowed, header);
    erase(*handshake);
    return std::nullopt;
  }
  const crypto::Noise::Secrets secrets = noise.split();
  Agreement agreement{*remote,
                      handshake->id,
                      *handshake->cluster_key,
                      secrets.responder,
                      secrets.initiator,
                      handshake->ends.local,
                      context_.shared.now - handshake->answered_at};
  // A handshake yields its keys once, so no replay of `confirm` can restart their packet numbers.
  erase(*handshake);
  return agreement;
}

void Acceptor::forget(const AddressPair& ends) {
  const std::uint64_t sender = context_.hash_of(ends);
  while (HalfOpen* handshake = by_address_.find(sender)) erase(*handshake);
}

void Acceptor::forget_all() {
  pool_.for_each([this](HalfOpen& handshake) { erase(handshake); });
}

void Acceptor::erase(HalfOpen& handshake) {
  if (handshake.answered_at == kNever) --queue_length_;
  by_id_.erase(handshake);
  by_address_.erase(handshake);
  by_initiator_.erase(handshake);
  pool_.destroy(handshake);
}

}  // namespace tagwire::transport
