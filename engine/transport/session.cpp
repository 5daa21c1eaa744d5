// Runs the timers of a session, and takes it from open to finished.
#include "engine/transport/session.hpp"

namespace tagwire::transport {
namespace {

using Owed = ProbeTimer::Owed;

constexpr std::uint8_t kCloseTries = 4;

}  // namespace

Session::Session(SessionContext& context, const Agreement& agreement, State state)
    : context_(context),
      traffic_(context.instruments.peers.enter(agreement.remote.ends.remote.ip)),
      id_(agreement.local_id),
      state_(state),
      features_((context.config.features | wire::kSendApart) & agreement.remote.parameters.features),
      liveness_(context.config, context.now),
      remote_(agreement.remote),
      paths_(context.paths, AddressPair{remote_.ends.remote, agreement.source, remote_.ends.link},
             context.datagram_for(remote_, remote_.ends), context.config.max_window,
             static_cast<std::uint64_t>(id_), context.user, context.now),
      finder_(context, remote_, paths_, agreed(wire::kPaths)),
      send_key_(agreement.send_secret, context.config.credentials.security, context.keys),
      receive_key_(agreement.receive_secret, context.config.credentials.security, context.keys),
      membership_(agreement.cluster_key, agreement.send_secret, agreement.receive_secret) {
  paths_.first().round_trip.expect(agreement.took);
  // The responder speaks first, which tells the initiator that the handshake is over.
  if (state == State::open) ping(paths_.first(), /*unanswered=*/false);
}

void Session::open() {
  state_ = State::open;
  if (finder_.owes_addresses()) ping(paths_.first(), /*unanswered=*/false);
}

const Path* Session::path_of(std::uint64_t number, const UdpAddress& to) {
  const Path* const path = paths_.find(wire::path_of(number));
  const bool fits = path != nullptr && path->standing.state != Path::State::untried &&
                    path->sent.was_sent(number) && (to == path->ends().remote || to == remote_.ends.remote);
  return fits ? path : nullptr;
}

[[gnu::cold, gnu::noinline]] void Session::check_admission() {
  if (!established()) return;
  const Credentials& own = context_.config.credentials;
  // A peer that has moved keeps its first address as its name.
  if (!own.allows(remote_.public_key, remote_.ends.remote.ip) || paths_.any([&](const Path& path) {
        return path.standing.state != Path::State::untried &&
               !own.allows(remote_.public_key, path.ends().remote.ip);
      }))
    return close(Status::not_allowed, wire::Code::closed);
  if (state_ == State::doubted || membership_.holds(own)) return;
  if (!agreed(wire::kKeyProofs)) return close(Status::wrong_key, wire::Code::closed);
  state_ = State::doubted;
  doubted_since_ = context_.now;
  watch();
  ping(paths_.lead(), /*unanswered=*/false);
}

void Session::report_progress() {
  Inflow* chosen = nullptr;
  paths_.for_each_inflow([&](Inflow& inflow) {
    if (!inflow.received.empty() && (chosen == nullptr || &paths_.way_back(inflow) == &paths_.lead()))
      chosen = &inflow;
  });
  if (chosen == nullptr) return;
  chosen->received.owe_ack_now();
  raise_urge(Urge::can_wait);
}

void Session::hand_back(Path& path, SentPackets::Settled& settled) {
  if (!settled.acked.empty()) context_.user.on_acked(*this, settled.acked);
  if (path.ports.judge(settled.acked_packets, settled.lost_packets)) change_route(path);
  if (settled.lost_packets == 0) return;
  context_.stats.packets_lost.add(settled.lost_packets);
  traffic_.packets_lost += settled.lost_packets;
  path.packets_lost += settled.lost_packets;
  if (settled.lost.empty()) return;
  path.mtu.on_missed(settled.largest_lost);
  context_.user.on_lost(*this, settled.lost);
  raise_urge(Urge::now);
}

[[gnu::noinline]] void Session::review_paths() {
  context_.catch_up();
  if (finder_.review()) raise_urge(Urge::now);
  if (finder_.addresses_were_lost()) ping(paths_.lead(), /*unanswered=*/false);
}

[[gnu::cold, gnu::noinline]] void Session::change_route(Path& path) {
  path.reroute(agreed(wire::kMigration) && path.id() == 0);
  context_.stats.route_changes.add();
}

// The lead also probes for the session, while that waits for an answer of its own or has no path that works.
Time Session::probe_deadline(const Path& path) const {
  const bool content =
      (liveness_.heard() && state_ == State::open && path.live() && !finder_.owes_addresses()) ||
      &path != &paths_.lead();
  if (path.probes.owed != Owed::nothing || (path.sent.idle() && content)) return kNever;
  return path.probes.last_asked() + std::min(path.probes.timeout(path.round_trip), liveness_.ping_period());
}

Time Session::silence_deadline() const {
  const ProbeTimer& probes = paths_.lead().probes;
  return liveness_.next_check(probes.owed != Owed::nothing ? kNever : probes.last_asked());
}

[[gnu::noinline]] Time Session::deadline() const {
  if (state_ == State::candidate) return kNever;
  Time first = std::min({paths_.deadline(), silence_deadline(), liveness_.stall_deadline()});
  paths_.for_each([&](const Path& path) { first = std::min(first, probe_deadline(path)); });
  return first;
}

void Session::on_timer() {
  context_.catch_up();
  const Time now = context_.now;
  liveness_.excuse(now - due, now);
  if (liveness_.stall_deadline() <= now) return finish(Status::peer_lost);
  if (state_ == State::doubted) doubted_since_ = std::min(now, doubted_since_ + (now - due));

  paths_.for_each_inflow([&](Inflow& inflow) {
    if (inflow.received.ack_deadline() > now) return;
    inflow.received.owe_ack_now();
    raise_urge(Urge::now);
  });
  paths_.for_each([&](Path& path) {
    SentPackets::Settled settled;
    if (path.on_timer(now, settled)) raise_urge(Urge::now);
    hand_back(path, settled);
  });
  // A probe may add paths, so this is no loop over them.
  while (Path* late = paths_.find_if([&](const Path& path) { return probe_deadline(path) <= now; }))
    probe(*late);
  if (silence_deadline() <= now) check_silence();
  if (state_ == State::doubted && after(doubted_since_, context_.config.peer_timeout) <= now)
    close(Status::wrong_key, wire::Code::closed);
}

void Session::probe(Path& path) {
  ProbeTimer& probes = path.probes;
  context_.stats.probes_sent.add();
  raise_urge(Urge::now);
  if (established() && finder_.blame(path)) {
    FrameList in_flight;
    path.abandon(in_flight);
    return context_.user.on_lost(*this, in_flight);
  }
  // A probe that the peer timeout hurried may be sooner than any answer can be, so it is only a ping.
  if (state_ == State::open && !path.sent.idle() &&
      context_.now - probes.last_asked() >= probes.timeout(path.round_trip)) {
    FrameList oldest;
    path.sent.take_oldest(oldest);
    path.mtu.on_missed(oldest.front().packet_bytes);
    context_.user.on_overdue(*this, oldest);
    path.sent.put_back(oldest);
  }
  probes.back_off();
  if (established() && liveness_.heard()) finder_.check_beside(path);
  if (state_ != State::open && &path == &paths_.lead()) paths_.pass_lead();
  const bool unanswered =
      probes.count() > 2 && after(liveness_.unanswered_since(), SourcePortPicker::kPatience) <= context_.now;
  ping(path, unanswered);
}

// Either direction may be the bad one, so both sides change their route.
void Session::ping(Path& path, bool unanswered) {
  if (unanswered) change_route(path);
  path.probes.owed = unanswered ? Owed::unanswered_probe : Owed::probe;
  raise_urge(Urge::now);
}

void Session::check_silence() {
  if (state_ != State::open || !liveness_.heard() || !paths_.idle() || context_.user.has_work(*this)) {
    if (watch()) return;
    if (liveness_.silence_deadline() <= context_.now) return finish(Status::peer_lost);
    Path& lead = paths_.lead();
    if (established() && liveness_.heard()) finder_.check_beside(lead);
    // Frames in flight have probes of their own.
    ping(lead, paths_.idle() && lead.probes.last_asked() >= liveness_.first_ping());
  } else if (liveness_.state() == Liveness::State::watched) {
    liveness_.rest();
    send_key_.rest();
    receive_key_.rest();
    paths_.for_each_inflow([&](Inflow& inflow) { inflow.received.close_old_gaps(context_.now); });
    context_.user.on_quiet(*this);
  } else {
    context_.stats.sessions_evicted.add();
    close(Status::ok, wire::Code::idle);
  }
}

[[gnu::cold, gnu::noinline]] void Session::close(Status status, wire::Code reason) {
  if (!established()) return;
  farewell_ = {context_.user.progress(*this), reason, kCloseTries};
  finish(status, /*suspends=*/reason == wire::Code::restart);
  state_ = State::closing;

  paths_.for_each([](Path& path) {
    path.probes.reset();
    path.probes.owed = Owed::nothing;
    path.standing.owes_check = false;
  });
  ping(paths_.lead(), /*unanswered=*/false);
  watch();
}

[[gnu::cold, gnu::noinline]] void Session::finish(Status status, bool suspends) {
  liveness_.on_nothing_in_flight();
  const bool had_user = established();
  state_ = State::finished;
  if (!had_user) return;
  paths_.for_each([this](Path& path) {
    FrameList in_flight;
    path.abandon(in_flight);
    context_.user.on_lost(*this, in_flight);
  });
  suspends ? context_.user.on_suspended(*this, status) : context_.user.on_ended(*this, status);
}

}  // namespace tagwire::transport
