// Creates and indexes sessions, and keeps their send queue and timers up to date.
#include "engine/transport/session_table.hpp"

namespace tagwire::transport {

SessionTable::SessionTable(const Config& config, SessionContext& context)
    : context_(context),
      by_id_(config.max_peers, crypto::random_number(config.entropy)),
      by_peers_id_(config.max_peers, crypto::random_number(config.entropy)),
      pool_(capacity_for(config)) {}

Session* SessionTable::find(const AddressPair& ends) const {
  Session* const first = find_dialled({ends.remote});
  if (first != nullptr && first->remote().ends.local == ends.local) return first;
  return find_dialled(ends);
}

Session* SessionTable::create(const Agreement& agreement, Session::State state) {
  if (!agreement.remote.peer || !has_room_beside(agreement.remote.peer->session) ||
      find(agreement.local_id) != nullptr)
    return nullptr;
  Session* session = pool_.create(context_, agreement, state);
  if (session != nullptr) by_id_.insert(*session, static_cast<std::uint64_t>(agreement.local_id));
  return session;
}

void SessionTable::establish(Session& session) {
  const Remote& remote = session.remote();
  const auto replace = [&](Session* old) {
    if (old == nullptr) return;
    const bool same = old->remote().identity == remote.identity;
    // The peer may have restarted without our hearing its `close`.
    old->finish(same ? Status::peer_lost : Status::peer_restarted,
                /*suspends=*/same && old->remote().peer == remote.peer && old->agreed(wire::kRestarts));
    update(*old);
  };
  replace(remote.peer->session);
  replace(find(remote.ends));
  session.open();
  remote.peer->session = &session;
  remote.peer->latest = {session.id(), remote.identity};
  remote.peer->resumes = false;
  by_peers_id_.insert(session, static_cast<std::uint64_t>(remote.parameters.session));
  if (const UdpAddress& at = remote.ends.remote; at != remote.peer->dial.remote)
    context_.moved.insert(session, at.ip.hash(), at.port);
  ++open_;
  context_.stats.sessions_opened.add();
  context_.user.on_established(session);
}

void SessionTable::update(Session& session) {
  if (!session.established()) {
    if (PeerEntry& peer = *session.remote().peer; peer.session == &session) {
      const AddressPair& ends = session.paths().first().ends();
      peer.latest.local = ends.local;
      peer.latest.reached_dial = ends.remote == peer.dial.remote;
      peer.session = nullptr;
      --open_;
    }
    context_.moved.erase(session);
    by_peers_id_.erase(session);
    if (session.state() == Session::State::finished) {
      by_id_.erase(session);
      dequeue(session);
      base::TrafficTable::leave(session.traffic());
      return pool_.destroy(session);
    }
  }
  // A timer that fires late takes this thread to have been away, so none is set in the past.
  if (!session.timer_suffices()) timers_.wake_by(session, std::max(session.deadline(), context_.now));
  enqueue(session);
}

void SessionTable::enqueue(Session& session) {
  if (session.urge() == session.queued_as) return;
  dequeue(session);
  session.queued_as = session.urge();
  if (session.urge() == Session::Urge::can_wait) patient_.push_back(session);
  if (session.urge() != Session::Urge::now) return;
  ++urgent_count_;
  urgent_.push_back(session);
}

void SessionTable::dequeue(Session& session) {
  unlist<Ready>(session);
  if (std::exchange(session.queued_as, Session::Urge::none) == Session::Urge::now) --urgent_count_;
}

Session* SessionTable::pop_ready(Session::Urge at_least) {
  // Acknowledgements first: they are short, and other senders wait for them.
  auto& queue = at_least == Session::Urge::can_wait && !patient_.empty() ? patient_ : urgent_;
  if (queue.empty()) return nullptr;
  Session& session = queue.front();
  dequeue(session);
  return &session;
}

void SessionTable::run_timers() {
  while (Session* session = timers_.pop_due(context_.now)) {
    session->on_timer();
    update(*session);
  }
}

}  // namespace tagwire::transport
