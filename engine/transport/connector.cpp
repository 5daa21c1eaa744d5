// Sends and retransmits the initiator's handshake packets, and handles replies, rejections and time-outs.
#include "engine/transport/connector.hpp"

namespace tagwire::transport {
namespace {

// A handshake takes each side about a third of a millisecond of curve arithmetic.
constexpr Duration kFirstRetry = std::chrono::milliseconds(2);
constexpr int kTriesPerTimeout = 40;
// A rejection is not authenticated, so the real peer still gets this long to answer.
constexpr Duration kGraceAfterRejection = std::chrono::milliseconds(500);
// A responder that says to wait gets this many peer timeouts in all, since anybody can say so.
constexpr int kTimeoutsOfWaiting = 12;
constexpr Duration kLongestPause = std::chrono::milliseconds(625);

}  // namespace

Connector::Connector(HandshakeContext& context)
    : context_(context),
      by_id_(context.config.max_peers, crypto::random_number(context.config.entropy)),
      attempts_(context.config.max_peers) {}

bool Connector::connect(PeerEntry& peer) {
  if (peer.attempt != nullptr) return true;
  Attempt* attempt = attempts_.create();
  if (attempt == nullptr) return false;
  attempt->peer = &peer;
  peer.attempt = attempt;
  attempt->retry = kFirstRetry;
  attempt->started = attempt->heard_at = context_.shared.now;
  const bool possible = peer.dial.remote.ip && !peer.dial.remote.ip.is_multicast();
  attempt->deadline = after(context_.shared.now, possible ? context_.config.peer_timeout : Duration());
  timers_.wake_by(*attempt, context_.shared.now);
  return true;
}

void Connector::abandon_all() {
  attempts_.for_each([this](Attempt& attempt) { end(attempt); });
}

void Connector::on_new_credentials() {
  attempts_.for_each([this](Attempt& attempt) {
    attempt.keys_refused = 0;
    if (attempt.candidate == nullptr) start_over(attempt);
  });
}

PeerEntry* Connector::find_resuming(const Remote& remote) {
  PeerEntry* found = nullptr;
  attempts_.for_each([&](const Attempt& attempt) {
    const PeerEntry::Latest& latest = attempt.peer->latest;
    if (attempt.peer->resumes && latest.identity == remote.identity && latest.local == remote.ends.local)
      found = attempt.peer.get();
  });
  return found;
}

// The id of an `initiate` is this side's own choice. That of a `confirm` is the peer's, so it has a scope.
Attempt* Connector::find(const AddressPair& from, const wire::Header& header) const {
  const auto id = static_cast<std::uint64_t>(header.session);
  if (Attempt* confirming = by_id_.find(id, HandshakeContext::scope_of(from))) return confirming;
  Attempt* const attempt = by_id_.find(id);
  const auto is_source = [&](const AddressPair& way) {
    return HandshakeContext::scope_of(way) == HandshakeContext::scope_of(from);
  };
  return attempt != nullptr && std::ranges::any_of(ways_for(*attempt), is_source) ? attempt : nullptr;
}

// There is always one, and the first leads to the address that was dialled.
Connector::Ways Connector::ways_for(const Attempt& attempt) const {
  const PeerEntry& peer = *attempt.peer;
  const pmd_glue::OwnLinks& links = *context_.config.links;
  Ways ways;
  const auto add = [&](const Ip& ip) {
    for (std::size_t link = 0; link < links.count; ++link) {
      if ((links.towards(ip) & (1U << link)) != 0)
        ways.push_back({{ip, peer.dial.remote.port}, {}, static_cast<std::uint8_t>(link)});
    }
  };
  add(peer.dial.remote.ip);
  if (ways.empty()) ways.push_back({peer.dial.remote});
  // From any other address than its session's, the peer would not know that it has one.
  AddressPair own = peer.session != nullptr ? peer.session->paths().first().ends() : peer.dial;
  if (peer.resumes && !own.local && peer.latest.reached_dial) own.local = peer.latest.local;
  if (own.local) ways.front() = {peer.dial.remote, own.local, links.owner_of(own.local).value_or(own.link)};
  if (const AddressBook::Entry* known = context_.shared.addresses.find(peer.dial.remote)) {
    for (const Ip& ip : known->addresses.all) {
      // A peer that is dialled at that address too would lose its session to this one.
      if (ip && ip != peer.dial.remote.ip &&
          context_.sessions.find_dialled({{ip, peer.dial.remote.port}}) == nullptr)
        add(ip);
    }
  }
  return ways;
}

const crypto::Secret& Connector::cluster_key_for(const Attempt& attempt) const {
  const auto& keys = context_.config.credentials.cluster_keys;
  return keys[attempt.keys_refused % keys.size()];
}

void Connector::expect(Attempt& attempt, wire::SessionId id, std::uint64_t scope) {
  by_id_.erase(attempt);
  by_id_.insert(attempt, static_cast<std::uint64_t>(id), scope);
}

void Connector::initiate(Attempt& attempt) {
  // Every handshake with one peer must reach the same member there.
  const PeerEntry& peer = *attempt.peer;
  const std::uint64_t way = peer.latest.id != wire::SessionId{} ? static_cast<std::uint64_t>(peer.latest.id)
                                                                : context_.hash_of(peer.dial);
  attempt.id = context_.new_session_id(static_cast<std::uint8_t>(way >> 8));
  attempt.initiated = context_.shared.now;
  expect(attempt, attempt.id, 0);
  const wire::Header header{wire::PacketType::initiate, context_.initiate_flags(), attempt.id,
                            attempt.cookie};
  constexpr std::size_t kBodySize = wire::kInitiateSize - wire::kHeaderSize;
  constexpr std::array<std::byte, kBodySize - crypto::Noise::kFirstOverhead> kPadding{};
  attempt.last_packet = {{}, header, kBodySize};
  attempt.noise.emplace(HandshakeContext::start(header, cluster_key_for(attempt)))
      .write_first(context_.new_ephemeral(), kPadding, attempt.last_packet.body());
}

void Connector::send(Attempt& attempt) {
  if (context_.shared.now >= attempt.heard_at + SourcePortPicker::kPatience) ++attempt.unanswered;
  const std::uint8_t port = SourcePortPicker::port_for_try(attempt.unanswered);
  if (attempt.candidate != nullptr) return context_.send(attempt.last_packet, port);
  const Ways ways = ways_for(attempt);
  attempt.last_packet.to = ways.front();
  context_.send(attempt.last_packet, port);
  if (ways.size() == 1 || attempt.unanswered == 0) return;
  const unsigned others = static_cast<unsigned>(ways.size()) - 1;
  const unsigned turn = attempt.unanswered - 1;
  attempt.last_packet.to = ways[1 + (turn % others)];
  context_.send(attempt.last_packet, SourcePortPicker::port_for_try(turn / others));
}

void Connector::repeat(Attempt& attempt) {
  // The way that has answered may have died since.
  if (attempt.candidate != nullptr &&
      context_.shared.now >= attempt.heard_at + (context_.config.dead_timeout / 4) &&
      ways_for(attempt).size() > 1)
    start_over(attempt);
  if (!attempt.noise) initiate(attempt);
  send(attempt);
  timers_.wake_by(attempt, std::min(attempt.deadline, context_.shared.now + jittered(attempt.retry)));
  attempt.retry = std::min(2 * attempt.retry, longest_retry());
}

// Adds up to half. Initiators that overflowed one queue together would otherwise do so with every repeat.
Duration Connector::jittered(Duration wait) const {
  return wait + Duration(crypto::random_number(context_.config.entropy) % ((wait.count() / 2) + 1));
}

Duration Connector::longest_retry() const { return context_.config.dead_timeout / kTriesPerTimeout; }

Session* Connector::on_respond(const AddressPair& from, const wire::Header& header, Bytes body) {
  base::Stats& stats = context_.shared.stats;
  Attempt* attempt = find(from, header);
  if (attempt == nullptr || !attempt->noise || attempt->candidate != nullptr) {
    stats.dropped_unknown_session.add();
    return nullptr;
  }

  crypto::Noise noise = *attempt->noise;
  const auto payload = noise.read_second(body);
  const Ways ways = ways_for(*attempt);
  // The session goes on from the address that the `initiate` left from, which the route may have chosen.
  const bool first_way = HandshakeContext::scope_of(from) == HandshakeContext::scope_of(ways.front());
  const AddressPair way{
      first_way ? ways.front().remote : UdpAddress{from.remote.ip, ways.front().remote.port},
      first_way && from.link == ways.front().link ? ways.front().local : Ip(), from.link};
  const AddressPair ends{way.remote, from.local, from.link};
  auto remote = payload ? context_.read_remote(ends, noise, *payload) : std::nullopt;
  const Session* current = attempt->peer->session;
  const auto replaced =
      current != nullptr || attempt->peer->resumes ? attempt->peer->latest.id : wire::SessionId{};
  SmallPacket confirm(way,
                      {wire::PacketType::confirm, 0, remote ? remote->parameters.session : header.session, 0},
                      crypto::Noise::kThirdOverhead + wire::Parameters::kSize);
  if (!remote || !noise.write_third(context_.config.credentials.identity,
                                    context_.parameters(attempt->id, ends, replaced), confirm.body())) {
    stats.dropped_unauthentic.add();
    return nullptr;
  }

  const bool allowed = context_.config.credentials.allows(remote->public_key, ends.remote.ip);
  // Another host, or this one, may since have got an address that the peer once announced.
  if (!first_way && is_announced(*attempt) && (!allowed || context_.is_self(*remote))) return nullptr;
  if (!allowed) {
    give_up_soon(*attempt, Status::not_allowed);
    return nullptr;
  }

  // The peer still has the session that it was said to have lost.
  if (current != nullptr && current->remote().parameters.session == remote->parameters.current_session) {
    end(*attempt);
    return nullptr;
  }

  const crypto::Noise::Secrets secrets = noise.split();
  remote->peer = attempt->peer;
  Agreement agreement{*remote,
                      attempt->id,
                      cluster_key_for(*attempt),
                      secrets.initiator,
                      secrets.responder,
                      way.local,
                      context_.shared.now - attempt->initiated};
  if (context_.is_self(*remote)) {
    // One session that receives what it sends, whichever of its addresses that comes from.
    agreement.remote.parameters.features &= ~(wire::kMigration | wire::kPaths);
    agreement.remote.parameters.session = attempt->id;
    agreement.receive_secret = agreement.send_secret;
    return context_.sessions.create(agreement, Session::State::open);
  }

  attempt->candidate = context_.sessions.create(agreement, Session::State::candidate);
  if (attempt->failure != Status::not_allowed) {
    attempt->failure = attempt->candidate != nullptr ? Status::peer_lost : Status::overloaded;
    // This answer is authentic, so a rejection before it was not the peer's last word.
    attempt->deadline = std::max(attempt->deadline, after(attempt->started, context_.config.peer_timeout));
  }
  if (attempt->candidate == nullptr) return nullptr;
  expect(*attempt, remote->parameters.session, HandshakeContext::scope_of(ends));
  attempt->heard_at = context_.shared.now;
  attempt->last_packet = confirm;
  attempt->retry = std::max(kFirstRetry, std::min(agreement.took, longest_retry()));
  base::Timers<Attempt>::stop(*attempt);
  repeat(*attempt);
  return nullptr;
}

// Whether its other addresses are what a peer has once said, and not those of a host name.
bool Connector::is_announced(const Attempt& attempt) const {
  const AddressBook::Entry* const known = context_.shared.addresses.find(attempt.peer->dial.remote);
  return known == nullptr || known->key_hash != 0;
}

bool Connector::confirms(Session& candidate, ConstBytes frames) {
  const Remote& remote = candidate.remote();
  const UdpAddress& dialled = remote.peer->dial.remote;
  Attempt& attempt = *remote.peer->attempt;
  if (remote.ends.remote == dialled || !is_announced(attempt)) return true;
  const AddressBook::Entry* const known = context_.shared.addresses.find(dialled);
  bool same = known != nullptr && known->key_hash == remote.key_hash;
  for (wire::Frame frame; wire::read_frame(frames, frame);)
    same |= frame.type == wire::FrameType::addresses &&
            wire::read_addresses(frame.payload).value_or(wire::Addresses()).has(dialled.ip);
  if (same && context_.config.credentials.allows(remote.public_key, dialled.ip)) return true;
  context_.shared.stats.dropped_unauthentic.add();
  attempt.failure = Status::unreachable;
  start_over(attempt);
  return false;
}

bool Connector::on_reject(const AddressPair& from, const wire::Header& header) {
  Attempt* attempt = find(from, header);
  if (attempt == nullptr || from.remote.port != attempt->peer->dial.remote.port) return false;
  // Whoever has another of its addresses now says nothing about the peer, except to ask for a cookie.
  if (attempt->candidate == nullptr &&
      HandshakeContext::scope_of(from) != HandshakeContext::scope_of(attempt->peer->dial) &&
      static_cast<wire::Rejection>(header.flags) != wire::Rejection::cookie && is_announced(*attempt))
    return true;
  attempt->heard_at = context_.shared.now;
  const auto reason = static_cast<wire::Rejection>(header.flags);

  if (attempt->candidate != nullptr) {
    // The responder has forgotten the handshake, had no room for its session, or will not have us.
    if (reason == wire::Rejection::not_allowed) give_up_soon(*attempt, Status::not_allowed);
    start_over(*attempt);
    return true;
  }

  switch (reason) {
    case wire::Rejection::wrong_key: {
      const std::size_t keys = context_.config.credentials.cluster_keys.size();
      if (++attempt->keys_refused >= keys) give_up_soon(*attempt, Status::wrong_key);
      if (keys > 1) start_over(*attempt);
      return true;
    }
    case wire::Rejection::cookie:
      attempt->cookie = header.number;
      attempt->failure = Status::overloaded;
      // The responder is under load, and quick repeats would only add to it.
      attempt->retry = std::max(attempt->retry, longest_retry() / 2);
      start_over(*attempt);
      return true;
    case wire::Rejection::wrong_security: give_up_soon(*attempt, Status::wrong_security); return true;
    case wire::Rejection::version: give_up_soon(*attempt, Status::incompatible); return true;
    case wire::Rejection::busy: attempt->failure = Status::overloaded; return true;
    case wire::Rejection::wait: wait_longer(*attempt); return true;
    default: return false;
  }
}

void Connector::on_bounce(const AddressPair& to, const wire::Header& header) {
  Attempt* const attempt = find(to, header);
  // The port of a peer that is restarting is closed for a while.
  if (attempt != nullptr && !attempt->peer->resumes && ways_for(*attempt).size() == 1 &&
      context_.config.dead_timeout < context_.config.peer_timeout)
    attempt->deadline = std::min(attempt->deadline, context_.shared.now + context_.config.dead_timeout);
}

// The responder is working through a storm. Its initiators come back seldom, and not all together.
void Connector::wait_longer(Attempt& attempt) {
  const Duration timeout = context_.config.peer_timeout;
  const Time now = context_.shared.now;
  const Time next = now + jittered(std::min<Duration>(timeout / 16, kLongestPause));
  attempt.failure = Status::overloaded;
  attempt.deadline = std::min(now + timeout, attempt.started + (kTimeoutsOfWaiting * timeout));
  attempt.heard_at = next;
  base::Timers<Attempt>::stop(attempt);
  timers_.wake_by(attempt, std::min(next, attempt.deadline));
}

// The new `initiate` goes out when the old one would have been repeated, so rejections cannot speed us up.
void Connector::start_over(Attempt& attempt) {
  drop_candidate(attempt);
  attempt.noise.reset();
  by_id_.erase(attempt);
}

void Connector::give_up_soon(Attempt& attempt, Status failure) {
  attempt.failure = failure;
  attempt.deadline = std::min(attempt.deadline, context_.shared.now + kGraceAfterRejection);
  timers_.wake_by(attempt, attempt.deadline);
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
    const PeerHandle peer = attempt->peer;
    const Status failure = attempt->failure;
    end(*attempt);
    context_.shared.user.on_connect_failed(*peer, failure);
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
  attempt.peer->attempt = nullptr;
  by_id_.erase(attempt);
  attempts_.destroy(attempt);
}

}  // namespace tagwire::transport
