// The sessions of one endpoint: how to find them, which are ready to send, and whose timers are due.
#pragma once

#include "engine/base/pool.hpp"
#include "engine/transport/config.hpp"
#include "engine/transport/session.hpp"

namespace tagwire::transport {

// Nothing here takes longer for sessions that are idle.
class SessionTable {
 public:
  SessionTable(const Config& config, SessionContext& context);

  // Beside each open session there may be its successor and its closing predecessor.
  static std::size_t capacity_for(const Config& config) { return std::size_t{3} * config.max_peers; }

  [[nodiscard]] std::size_t size() const { return pool_.size(); }
  [[nodiscard]] Session* find(wire::SessionId id) const {
    return by_id_.find(static_cast<std::uint64_t>(id));
  }
  // The session whose peer has chosen this id.
  [[nodiscard]] Session* find_by_peers_id(wire::SessionId id) const {
    return by_peers_id_.find(static_cast<std::uint64_t>(id));
  }
  // The open session whose handshake went between these addresses.
  [[nodiscard]] Session* find(const AddressPair& ends) const;
  // An open session whose peer has moved to this address.
  [[nodiscard]] Session* find_moved(const UdpAddress& to) const {
    return context_.moved.find(to.ip.hash(), to.port);
  }
  // The one that a peer has, if it starts a handshake between these addresses.
  [[nodiscard]] Session* find_current(const AddressPair& ends) const {
    Session* const session = find(ends);
    return session != nullptr ? session : find_moved(ends.remote);
  }
  // The open session of the peer that is dialled so.
  [[nodiscard]] Session* find_dialled(const AddressPair& dial) const {
    const PeerEntry* const peer = context_.peers.find(dial);
    return peer != nullptr ? peer->session : nullptr;
  }
  // For one that would replace `current`, which may be null.
  [[nodiscard]] bool has_room_beside(const Session* current) const {
    return open_ < context_.config.max_peers || current != nullptr;
  }

  // Null when the table is full.
  Session* create(const Agreement& agreement, Session::State state);

  // Makes `session` the one for its peer and its addresses, ends any that was, and tells the user.
  void establish(Session& session);

  // Call after anything that changes a session: it queues it, sets its timer, or frees it when finished.
  void update(Session& session);
  void enqueue(Session& session);

  [[nodiscard]] bool any_ready(Session::Urge at_least) const {
    return !urgent_.empty() || (at_least == Session::Urge::can_wait && !patient_.empty());
  }
  // The next session in turn that wants to send at least this much, or null.
  Session* pop_ready(Session::Urge at_least);
  // How many packets that one may send in a row.
  [[nodiscard]] std::size_t share() const {
    return urgent_count_ == 0 ? kPacketsInRound
                              : std::max<std::size_t>(kPacketsInRound / (urgent_count_ + 1), 1);
  }

  void run_timers();
  [[nodiscard]] Time next_deadline() const { return timers_.next_deadline(); }

  template <class Visit>
  void for_each(Visit visit) {
    pool_.for_each(visit);
  }

 private:
  // The kernel takes a run of packets to one peer for little more than the cost of one. So the sessions that
  // have data share this many packets in each round, and each sends its share in a row.
  static constexpr std::size_t kPacketsInRound = 88;

  void dequeue(Session& session);

  SessionContext& context_;
  std::size_t open_ = 0;
  base::CachedIndex<Session, ById> by_id_;
  base::Index<Session, ByPeersId> by_peers_id_;
  List<Session, Ready> urgent_;
  List<Session, Ready> patient_;
  std::size_t urgent_count_ = 0;
  base::Timers<Session> timers_;
  base::Pool<Session> pool_;
};

}  // namespace tagwire::transport
