// Routes each arriving packet to its session or handshake, and picks the next packet to send.
#include "engine/transport/transport.hpp"

namespace tagwire::transport {

Transport::Transport(Config config, SessionUser& user, base::Stats& stats, base::Instruments& instruments,
                     Time now)
    : config_(std::move(config)),
      context_{user,
               stats,
               instruments,
               config_.peer_timeout,
               config_.idle_timeout,
               config_.credentials.security,
               config_.packets_per_key,
               crypto::KeyChain::Pool(2 * SessionTable::capacity_for(config_)),
               now},
      sessions_(config_, context_),
      handshakes_(config_, sessions_, context_),
      connector_(handshakes_),
      acceptor_(handshakes_) {}

void Transport::handle_packet(Address from, Bytes packet, bool congestion_mark) {
  context_.stats.packets_received.add();
  context_.stats.packet_bytes_received.add(packet.size());
  const auto header = wire::read_header(packet);
  if (!header || packet.size() > wire::kMaxDatagram) return context_.stats.dropped_malformed.add();
  if (header->type == wire::PacketType::data) return handle_data(from, *header, packet, congestion_mark);
  if (!accepting_) return context_.stats.dropped_unknown_session.add();

  const Bytes body = packet.subspan(wire::kHeaderSize);
  switch (header->type) {
    case wire::PacketType::initiate: return acceptor_.on_initiate(from, *header, body);
    case wire::PacketType::confirm: return handle_confirm(from, *header, body);
    case wire::PacketType::reject: return handle_reject(from, *header);
    case wire::PacketType::respond:
      if (Session* loop = connector_.on_respond(from, *header, body)) {
        establish(*loop);
        sessions_.update(*loop);
      }
      return;
    default: return context_.stats.dropped_malformed.add();
  }
}

[[gnu::flatten]] void Transport::handle_data(Address from, const wire::Header& header, Bytes packet,
                                             bool congestion_mark) {
  Session* session = sessions_.find(header.session);
  if (session == nullptr) {
    context_.stats.dropped_unknown_session.add();
    return handshakes_.reject(from, wire::Rejection::unknown_session, header);
  }
  if (!session->authenticate(header, packet)) return;
  if (session->state() == Session::State::candidate) establish(*session);
  session->receive(header, packet, congestion_mark);
  sessions_.update(*session);
}

[[gnu::cold, gnu::noinline]] void Transport::handle_confirm(Address from, const wire::Header& header,
                                                            Bytes body) {
  const auto agreement = acceptor_.on_confirm(from, header, body);
  if (!agreement) return;
  // Both sides have confirmed. Each comes to the same verdict, and the loser takes the winner's.
  if (connector_.confirming(from) && handshakes_.outranks(agreement->remote)) return;

  Session* session = sessions_.create(*agreement, Session::State::open);
  if (session == nullptr) return context_.stats.dropped_no_room.add();
  establish(*session);
  sessions_.update(*session);
}

[[gnu::cold, gnu::noinline]] void Transport::handle_reject(Address from, const wire::Header& header) {
  if (connector_.on_reject(from, header)) return;
  const Session* session = sessions_.find(from);
  if (session == nullptr || static_cast<wire::Rejection>(header.flags) != wire::Rejection::unknown_session ||
      header.session != session->remote().parameters.session || !session->was_sent(header.number)) {
    return context_.stats.dropped_unknown_session.add();
  }
  // The peer may have restarted. The session goes on until a handshake proves it.
  connector_.connect(from);
}

[[gnu::cold, gnu::noinline]] void Transport::establish(Session& session) {
  sessions_.establish(session);
  connector_.abandon(session.remote().address);
  acceptor_.forget(session.remote().address);
}

[[gnu::flatten]] Outgoing Transport::poll_transmit(Bytes buffer, Session::Urge at_least) {
  const auto count = [this](Outgoing packet) {
    context_.stats.packets_sent.add();
    context_.stats.packet_bytes_sent.add(packet.size);
    return packet;
  };
  if (handshakes_.has_packets()) return count(handshakes_.pop_packet(buffer));
  while (Session* session = sessions_.pop_ready(at_least)) {
    const Address to = session->remote().address;
    const std::uint8_t source_port = session->source_port();
    const auto size = static_cast<std::uint32_t>(session->write_packet(buffer));
    sessions_.update(*session);
    if (size > 0) return count({to, size, source_port});
  }
  return {};
}

void Transport::run_timers() {
  sessions_.run_timers();
  connector_.run_timers();
}

void Transport::close(Session& session, Status status, wire::Code reason) {
  session.close(status, reason);
  sessions_.update(session);
}

void Transport::set_credentials(const Credentials& credentials) {
  config_.credentials = credentials;
  connector_.start_all_over();
  sessions_.for_each([&](Session& session) {
    if (!credentials.allows(session.remote().public_key))
      close(session, Status::not_allowed, wire::Code::closed);
  });
}

void Transport::close_all(Status status) {
  accepting_ = false;
  connector_.abandon_all();
  sessions_.for_each([&](Session& session) { close(session, status, wire::Code::closed); });
}

}  // namespace tagwire::transport
