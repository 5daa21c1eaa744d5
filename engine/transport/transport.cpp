// Routes each arriving packet to its session or handshake, and picks the next packet to send.
#include "engine/transport/transport.hpp"

namespace tagwire::transport {

Transport::Transport(Config config, SessionUser& user, PeerTable& peers, base::Stats& stats,
                     base::Instruments& instruments, Time now)
    : config_(std::move(config)),
      context_{config_,
               user,
               peers,
               stats,
               instruments,
               config_.packets_per_key,
               crypto::KeyChain::Pool(2 * SessionTable::capacity_for(config_)),
               crypto::random_secret(config_.entropy),
               Advisor(config_),
               {config_.max_peers, crypto::random_number(config_.entropy)},
               PathSet::Store(SessionTable::capacity_for(config_)),
               {config_.max_peers * pmd_glue::kMaxLinks, config_.entropy},
               now},
      sessions_(config_, context_),
      handshakes_(config_, sessions_, context_),
      connector_(handshakes_),
      acceptor_(handshakes_) {}

bool Transport::connect(PeerEntry& peer) {
  const bool started = connector_.connect(peer);
  review_handshakes();
  return started;
}

// Call after anything that may have moved their timers, so that a turn need not ask each.
void Transport::review_handshakes() {
  handshakes_due_ = std::min(connector_.next_deadline(), acceptor_.next_deadline());
}

[[gnu::flatten]] void Transport::handle_packets(const AddressPair& from, Datagrams packets,
                                                bool congestion_mark) {
  std::size_t bytes = 0;
  for (const Bytes packet : packets) bytes += packet.size();
  context_.stats.packets_received.add(packets.size());
  context_.stats.packet_bytes_received.add(bytes);
  while (!packets.empty()) packets = packets.subspan(handle_first(from, packets, congestion_mark));
}

std::size_t Transport::handle_first(const AddressPair& from, Datagrams packets, bool congestion_mark) {
  const Bytes packet = packets.front();
  const auto header = wire::read_header(packet);
  if (!header || packet.size() > wire::kMaxDatagram) {
    context_.stats.dropped_malformed.add();
  } else if (header->type == wire::PacketType::data) {
    return handle_data(from, *header, packets, congestion_mark);
  } else if (accepting_) {
    handle_handshake(from, *header, packet.subspan(wire::kHeaderSize));
    review_handshakes();
  } else {
    context_.stats.dropped_unknown_session.add();
  }
  return 1;
}

[[gnu::noinline]] void Transport::handle_handshake(const AddressPair& from, wire::Header header, Bytes body) {
  switch (header.type) {
    case wire::PacketType::initiate: return acceptor_.on_initiate(from, header, body);
    case wire::PacketType::confirm: return handle_confirm(from, header, body);
    case wire::PacketType::reject: return handle_reject(from, header);
    case wire::PacketType::detour: {
      AddressPair sender = from;
      if (body.size() < sizeof sender.remote.port) return context_.stats.dropped_malformed.add();
      const std::byte* port = body.last(sizeof sender.remote.port).data();
      sender.remote.port = wire::take<std::uint16_t>(port);
      if (sender.remote.port == 0) return context_.stats.dropped_malformed.add();
      header.type = wire::PacketType::initiate;
      return acceptor_.on_initiate(sender, header, body.first(body.size() - sizeof sender.remote.port));
    }
    case wire::PacketType::respond:
      if (Session* loop = connector_.on_respond(from, header, body)) {
        establish(*loop);
        sessions_.update(*loop);
      }
      return;
    default: return context_.stats.dropped_malformed.add();
  }
}

std::size_t Transport::handle_data(const AddressPair& from, const wire::Header& header, Datagrams packets,
                                   bool congestion_mark) {
  Session* session = sessions_.find(header.session);
  if (session == nullptr) {
    context_.stats.dropped_unknown_session.add();
    handshakes_.reject(from, wire::Rejection::unknown_session, header);
    return 1;
  }
  Opened opened;
  if (!session->authenticate(header, packets, opened)) return 1;
  if (session->state() == Session::State::candidate) {
    if (!connector_.confirms(*session, opened.frames)) return 1;
    establish(*session);
  }
  session->receive(from, header.number, opened, congestion_mark);
  sessions_.update(*session);
  return opened.packets;
}

[[gnu::cold, gnu::noinline]] void Transport::handle_confirm(const AddressPair& from,
                                                            const wire::Header& header, Bytes body) {
  auto agreement = acceptor_.on_confirm(from, header, body);
  if (!agreement) return;
  agreement->remote.peer = peer_for(agreement->remote);
  if (!agreement->remote.peer) return context_.stats.dropped_no_room.add();
  // Both sides have confirmed. Each comes to the same verdict, and the loser takes the winner's.
  if (Connector::candidate_for(*agreement->remote.peer) != nullptr && handshakes_.outranks(agreement->remote))
    return;

  Session* session = sessions_.create(*agreement, Session::State::open);
  if (session == nullptr) return context_.stats.dropped_no_room.add();
  establish(*session);
  sessions_.update(*session);
}

// A host that has dialled two addresses of ours takes them for two peers, and needs a session with each. So
// for its second session it is another peer here too.
PeerHandle Transport::peer_for(const Remote& remote) {
  const bool resumes = remote.parameters.current_session != wire::SessionId{};
  if (resumes && context_.peers.find(remote.ends) != nullptr) return context_.peers.hold(remote.ends);
  // A peer that comes back over another of its links keeps its name.
  const AddressBook::Entry* const known = context_.addresses.find(remote.ends.remote);
  if (known != nullptr && known->key_hash == remote.key_hash &&
      context_.peers.find(AddressPair{remote.ends.remote}) == nullptr &&
      config_.credentials.allows(remote.public_key, known->name)) {
    const AddressPair dial{{known->name, remote.ends.remote.port}};
    const PeerEntry* const named = context_.peers.find(dial);
    if (resumes || named == nullptr || named->session == nullptr ||
        named->session->remote().identity != remote.identity)
      return context_.peers.hold(dial);
  }
  // So does one whose session had moved to this address.
  if (resumes && context_.peers.find(AddressPair{remote.ends.remote}) == nullptr) {
    const Session* const moved = sessions_.find_moved(remote.ends.remote);
    if (moved != nullptr && moved->remote().identity == remote.identity) return moved->remote().peer;
    if (PeerEntry* const waiting = connector_.find_resuming(remote)) return waiting;
  }
  PeerHandle plain = context_.peers.hold({remote.ends.remote});
  if (!plain) return nullptr;
  const Session* const first = plain->session != nullptr ? plain->session : Connector::candidate_for(*plain);
  // One that goes on from an earlier session is a second peer only if it is using another session too.
  const bool second = first != nullptr && first->remote().identity == remote.identity &&
                      (!resumes || (first->heard() && first->remote().parameters.session !=
                                                          remote.parameters.current_session)) &&
                      first->remote().ends.local != remote.ends.local;
  return second ? context_.peers.hold(remote.ends) : plain;
}

[[gnu::cold, gnu::noinline]] void Transport::handle_bounce(const AddressPair& to, ConstBytes quoted) {
  const auto header = wire::read_header(quoted);
  if (!header) return;
  if (header->type != wire::PacketType::data) {
    connector_.on_bounce(to, *header);
    return review_handshakes();
  }
  Session* const session = sessions_.find_by_peers_id(header->session);
  const Path* const path = session != nullptr ? session->path_of(header->number, to.remote) : nullptr;
  if (path == nullptr || !path->live()) return;
  session->on_bounce();
  sessions_.update(*session);
}

[[gnu::cold, gnu::noinline]] void Transport::handle_reject(const AddressPair& from,
                                                           const wire::Header& header) {
  if (connector_.on_reject(from, header)) return;
  Session* const session = sessions_.find_by_peers_id(header.session);
  if (session == nullptr || session->path_of(header.number, from.remote) == nullptr ||
      static_cast<wire::Rejection>(header.flags) != wire::Rejection::unknown_session)
    return context_.stats.dropped_unknown_session.add();
  // The peer may have restarted. The session goes on until a handshake proves it.
  connector_.connect(*session->remote().peer);
}

[[gnu::cold, gnu::noinline]] void Transport::establish(Session& session) {
  sessions_.establish(session);
  connector_.abandon(*session.remote().peer);
  acceptor_.forget(session.remote().ends);
  review_handshakes();
  // The credentials may have changed since this side sent `confirm`.
  session.check_admission();
}

[[gnu::noinline]] Outgoing Transport::pop_handshake_packet(Bursts bursts) {
  const Outgoing outgoing = handshakes_.pop_packet(bursts);
  review_handshakes();
  return outgoing;
}

[[gnu::flatten]] Outgoing Transport::poll_transmit(Bursts bursts, Session::Urge at_least) {
  // Sessions whose link is behind go to the back, and hold up those of another link only for so long.
  constexpr int kMostBehind = 8;
  Outgoing outgoing = handshakes_.has_packets() ? pop_handshake_packet(bursts) : Outgoing{};
  for (int behind = 0; !outgoing;) {
    Session* const session = behind < kMostBehind ? sessions_.pop_ready(at_least) : nullptr;
    if (session == nullptr) return {};
    outgoing = session->write_packets(bursts, sessions_.share());
    if (session->state() == Session::State::finished && outgoing) [[unlikely]]
      outgoing.to = &(last_words_to_ = *outgoing.to);
    behind += session->urge() != Session::Urge::none ? 1 : 0;
    sessions_.update(*session);
  }
  const Burst& burst = *bursts[outgoing.to->link];
  context_.stats.packets_sent.add(burst.size());
  context_.stats.packet_bytes_sent.add(burst.bytes());
  return outgoing;
}

void Transport::run_timers() {
  sessions_.run_timers();
  if (handshakes_due_ > context_.now) return;
  connector_.run_timers();
  acceptor_.run_timers();
  review_handshakes();
}

void Transport::close(Session& session, Status status, wire::Code reason) {
  session.close(status, reason);
  sessions_.update(session);
}

void Transport::set_credentials(const Credentials& credentials) {
  config_.credentials.cluster_keys = credentials.cluster_keys;
  config_.credentials.allowed = credentials.allowed;
  connector_.on_new_credentials();
  acceptor_.forget_all();
  review_handshakes();
  sessions_.for_each([this](Session& session) {
    session.check_admission();
    sessions_.update(session);
  });
}

void Transport::count_paths(base::Depths& depths) {
  context_.paths.more.for_each([&](const PathSet::More& more) {
    more.owner->for_each([&](const Path& path) {
      const PathSet::Health health = more.owner->health_of(path);
      depths.paths_up[path.ends().link] += health == PathSet::Health::up ? 1 : 0;
      depths.paths_down[path.ends().link] += health == PathSet::Health::down ? 1 : 0;
    });
  });
}

void Transport::save(base::Archive& to) const {
  to.put(handshakes_.incarnation, context_.salt.bytes);
  context_.addresses.save(to);
}

void Transport::restore(base::Archive& from) {
  from.take(handshakes_.incarnation, context_.salt.bytes);
  context_.addresses.restore(from);
}

void Transport::close_all(Status status) {
  accepting_ = false;
  connector_.abandon_all();
  acceptor_.forget_all();
  review_handshakes();
  sessions_.for_each([&](Session& session) { close(session, status, wire::Code::closed); });
}

}  // namespace tagwire::transport
