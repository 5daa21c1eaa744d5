// The transport layer, which carries frames reliably and encrypted between an endpoint and its peers.
#pragma once

#include "engine/transport/acceptor.hpp"
#include "engine/transport/connector.hpp"

namespace tagwire::transport {

// It does no I/O and reads no clock.
class Transport {
 public:
  Transport(Config config, SessionUser& user, PeerTable& peers, base::Stats& stats,
            base::Instruments& instruments, Time now);

  [[nodiscard]] Time now() const { return context_.now; }
  void set_time(Time now, Duration unseen = {}) {
    context_.now = now;
    context_.unseen = unseen;
  }

  // The user hears `on_established` or `on_connect_failed`. False when too many are under way.
  bool connect(PeerEntry& peer);
  [[nodiscard]] AddressBook& addresses() { return context_.addresses; }
  // As in `Remote::key_hash`.
  [[nodiscard]] std::uint64_t hash_of(const PublicKey& key) const { return context_.hash_of(key); }

  // The user has something to send on this session.
  void wake(Session& session, Session::Urge urge) {
    session.raise_urge(urge);
    sessions_.enqueue(session);
  }

  // The user has started to wait for this peer without sending it anything.
  void watch(Session& session) {
    if (session.watch()) sessions_.update(session);
  }

  void report_progress(Session& session) {
    session.report_progress();
    sessions_.enqueue(session);
  }

  void close(Session& session, Status status, wire::Code reason);
  [[nodiscard]] const Credentials& credentials() const { return config_.credentials; }
  void set_credentials(const Credentials& credentials);

  // Closes every session, and accepts no more.
  void close_all(Status status);
  // Who this endpoint is to its peers, and how it names them. The second is for a transport that is new.
  void save(base::Archive& to) const;
  void restore(base::Archive& from);
  void count_paths(base::Depths& depths);
  [[nodiscard]] bool has_sessions() const { return sessions_.size() > 0; }
  [[nodiscard]] SessionTable& sessions() { return sessions_; }

  // It may change the packets.
  void handle_packets(const AddressPair& from, Datagrams packets, bool congestion_mark);

  // ICMP is not authenticated, so this only shortens the wait for a peer that is silent anyway.
  void handle_bounce(const AddressPair& to, ConstBytes quoted);

  [[nodiscard]] bool wants_to_transmit(Session::Urge at_least) const {
    return handshakes_.has_packets() || sessions_.any_ready(at_least);
  }

  // Adds packets for one peer to one of the empty bursts, which must have room for the largest datagram.
  Outgoing poll_transmit(Bursts bursts, Session::Urge at_least);

  void catch_up() { context_.catch_up(); }
  void run_timers();
  [[nodiscard]] Time next_deadline() const { return std::min(sessions_.next_deadline(), handshakes_due_); }

 private:
  // These two return how many packets they have dealt with.
  std::size_t handle_first(const AddressPair& from, Datagrams packets, bool congestion_mark);
  std::size_t handle_data(const AddressPair& from, const wire::Header& header, Datagrams packets,
                          bool congestion_mark);
  void handle_confirm(const AddressPair& from, const wire::Header& header, Bytes body);
  void handle_reject(const AddressPair& from, const wire::Header& header);
  void handle_handshake(const AddressPair& from, wire::Header header, Bytes body);
  PeerHandle peer_for(const Remote& remote);
  void establish(Session& session);
  Outgoing pop_handshake_packet(Bursts bursts);
  void review_handshakes();

  Config config_;
  SessionContext context_;
  SessionTable sessions_;
  HandshakeContext handshakes_;
  Connector connector_;
  Acceptor acceptor_;
  Time handshakes_due_ = kNever;
  AddressPair last_words_to_;  // of a session that has just ended
  bool accepting_ = true;
};

}  // namespace tagwire::transport
