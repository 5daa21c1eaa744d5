#include "engine/transport/connector.hpp"

namespace tagwire::transport {
namespace {

// A handshake takes each side about a third of a millisecond of curve arithmetic.
constexpr Duration kFirstRetry = std::chrono::milliseconds(2);
constexpr int kTriesPerTimeout = 40;
// A rejection is not authenticated, so the real peer still gets this long to answer.
constexpr Duration kGraceAfterRejection = std::chrono::milliseconds(500);

}  // namespace

Connector::Connector(HandshakeContext& context)
    : context_(context),
      by_address_(context.config.max_peers, crypto::random_number(context.config.entropy)),
      attempts_(context.config.max_peers) {}

bool Connector::connect(Address address) {
  if (by_address_.find(pack(address)) != nullptr) return true;
  Attempt* attempt = attempts_.create();
  if (attempt == nullptr) return false;
  attempt->address = address;
  attempt->retry = kFirstRetry;
  attempt->deadline = after(context_.shared.now, context_.config.peer_timeout);
  by_address_.insert(*attempt, pack(address));
  timers_.wake_by(*attempt, context_.shared.now);
  return true;
}

void Connector::abandon(Address address) {
  if (Attempt* attempt = by_address_.find(pack(address))) end(*attempt);
}

void Connector::abandon_all() {
  attempts_.for_each([this](Attempt& attempt) { end(attempt); });
}

bool Connector::confirming(Address address) const {
  const Attempt* attempt = by_address_.find(pack(address));
  return attempt != nullptr && attempt->candidate != nullptr;
}

void Connector::initiate(Attempt& attempt) {
  attempt.id = context_.new_session_id();
  const wire::Header header{wire::PacketType::initiate, wire::kVersion, attempt.id, 0};
  constexpr std::size_t kBodySize = SmallPacket::kMaxSize - wire::kHeaderSize;
  constexpr std::array<std::byte, kBodySize - crypto::Noise::kFirstOverhead> kPadding{};
  attempt.last_packet = {attempt.address, header, kBodySize};
  attempt.noise.emplace(context_.start(header))
      .write_first(context_.new_ephemeral(), kPadding, attempt.last_packet.body());
}

void Connector::repeat(Attempt& attempt) {
  if (!attempt.noise) initiate(attempt);
  context_.send(attempt.last_packet);
  timers_.wake_by(attempt, std::min(attempt.deadline, context_.shared.now + attempt.retry));
  attempt.retry = std::min(2 * attempt.retry, context_.config.peer_timeout / kTriesPerTimeout);
}

Session* Connector::on_respond(Address from, const wire::Header& header, Bytes body) {
  base::Stats& stats = context_.shared.stats;
  Attempt* attempt = by_address_.find(pack(from));
  if (attempt == nullptr || !attempt->noise || attempt->id != header.session ||
      attempt->candidate != nullptr) {
    stats.dropped_unknown_session.add();
    return nullptr;
  }

  crypto::Noise noise = *attempt->noise;
  const auto payload = noise.read_second(body);
  const auto remote = payload ? context_.read_remote(from, noise, *payload) : std::nullopt;
  SmallPacket confirm(from,
                      {wire::PacketType::confirm, 0, remote ? remote->parameters.session : header.session, 0},
                      crypto::Noise::kThirdOverhead + wire::Parameters::kSize);
  if (!remote || !noise.write_third(context_.config.credentials.identity,
                                    context_.parameters(attempt->id, from), confirm.body())) {
    stats.dropped_unauthentic.add();
    return nullptr;
  }

  // The peer still has the session that it was said to have lost.
  const Session* current = context_.sessions.find(from);
  if (current != nullptr && current->remote().parameters.session == remote->parameters.current_session) {
    end(*attempt);
    return nullptr;
  }

  const crypto::Noise::Secrets secrets = noise.split();
  Agreement agreement{*remote, attempt->id, secrets.initiator, secrets.responder};
  if (context_.is_self(*remote)) {
    // One session that receives what it sends.
    agreement.remote.parameters.session = attempt->id;
    agreement.receive_secret = agreement.send_secret;
    return context_.sessions.create(agreement, Session::State::open);
  }

  attempt->candidate = context_.sessions.create(agreement, Session::State::candidate);
  attempt->failure = attempt->candidate != nullptr ? Status::peer_lost : Status::overloaded;
  if (attempt->candidate == nullptr) return nullptr;
  attempt->last_packet = confirm;
  attempt->retry = kFirstRetry;
  repeat(*attempt);
  return nullptr;
}

bool Connector::on_reject(Address from, const wire::Header& header) {
  Attempt* attempt = by_address_.find(pack(from));
  if (attempt == nullptr) return false;
  const auto reason = static_cast<wire::Rejection>(header.flags);

  if (attempt->candidate != nullptr) {
    if (header.session != attempt->candidate->remote().parameters.session) return false;
    // The responder has forgotten the handshake, or had no room for its session: start over.
    drop_candidate(*attempt);
    attempt->noise.reset();
    return true;
  }

  if (header.session != attempt->id) return false;
  switch (reason) {
    case wire::Rejection::wrong_key: attempt->failure = Status::wrong_key; break;
    case wire::Rejection::version: attempt->failure = Status::incompatible; break;
    case wire::Rejection::busy: attempt->failure = Status::overloaded; return true;
    default: return false;
  }
  attempt->deadline = std::min(attempt->deadline, context_.shared.now + kGraceAfterRejection);
  timers_.wake_by(*attempt, attempt->deadline);
  return true;
}

void Connector::run_timers() {
  const Time now = context_.shared.now;
  while (next_deadline() <= now) {
    Attempt* attempt = timers_.pop_due(now);
    // The time that this thread was not running does not count against the peer.
    if (attempt->due < attempt->deadline) attempt->deadline = after(attempt->deadline, now - attempt->due);
    if (now < attempt->deadline) {
      repeat(*attempt);
      continue;
    }
    const Address address = attempt->address;
    const Status failure = attempt->failure;
    end(*attempt);
    context_.shared.user.on_connect_failed(address, failure);
  }
}

void Connector::drop_candidate(Attempt& attempt) {
  Session* candidate = std::exchange(attempt.candidate, nullptr);
  if (candidate == nullptr || candidate->state() != Session::State::candidate) return;
  candidate->finish(Status::cancelled);
  context_.sessions.update(*candidate);
}

void Connector::end(Attempt& attempt) {
  drop_candidate(attempt);
  by_address_.erase(attempt);
  attempts_.destroy(attempt);
}

}  // namespace tagwire::transport
