// The initiator's side of handshakes, with at most one attempt for each peer.
#pragma once

#include "engine/transport/handshake.hpp"

namespace tagwire::transport {

struct Attempt : base::Timed, base::Indexed<ById> {
  PeerHandle peer;
  wire::SessionId id{};
  std::optional<crypto::Noise> noise;
  Session* candidate = nullptr;
  SmallPacket last_packet;
  std::uint64_t cookie = 0;
  std::size_t keys_refused = 0;
  Duration retry{};
  unsigned unanswered = 0;  // repeats since it ran out of patience
  Time started;
  Time initiated;  // its latest `initiate`
  Time heard_at;   // or when it started
  Time deadline = kNever;
  Status failure = Status::unreachable;  // the best explanation so far
};

// An attempt repeats its last packet until it is answered: `initiate` by `respond`, and `confirm` by the
// responder's first data packet. Only that packet replaces a session that the peer already has.
//
// While an `initiate` goes unanswered, it also goes over the node's other links, and to the other addresses
// that the peer is known to have. The first answer decides.
class Connector {
 public:
  explicit Connector(HandshakeContext& context);

  // Starts at the next `run_timers`, unless an attempt is under way. False when there are too many.
  bool connect(PeerEntry& peer);
  void abandon(const PeerEntry& peer) {
    if (peer.attempt != nullptr) end(*peer.attempt);
  }
  void abandon_all();
  // Handshakes begin again under the new credentials. One that has sent `confirm` goes on, because the peer
  // may have work in that session already.
  void on_new_credentials();

  // The session of an attempt that has sent `confirm`, which the peer may complete at any moment. Or null.
  [[nodiscard]] static const Session* candidate_for(const PeerEntry& peer) {
    return peer.attempt != nullptr ? peer.attempt->candidate : nullptr;
  }

  // The peer that waits to go on with this one, at whatever address. It looks at every attempt.
  [[nodiscard]] PeerEntry* find_resuming(const Remote& remote);

  // Returns a session that is complete already, which happens when the endpoint has reached itself.
  Session* on_respond(const AddressPair& from, const wire::Header& header, Bytes body);
  // Judges the first frames of a candidate. At another address than the one that was dialled, it must have
  // the key that was seen there, or announce that address. If it fails, it is gone.
  bool confirms(Session& candidate, ConstBytes frames);
  // False if the rejection is not for an attempt.
  bool on_reject(const AddressPair& from, const wire::Header& header);
  void on_bounce(const AddressPair& to, const wire::Header& header);

  void run_timers();
  // Attempts that find the queue crowded stay due, in their order, until it has drained.
  [[nodiscard]] Time next_deadline() const { return context_.crowded() ? kNever : timers_.next_deadline(); }

 private:
  using Ways = boost::container::static_vector<AddressPair, (pmd_glue::kMaxLinks + 1) * pmd_glue::kMaxLinks>;

  [[nodiscard]] Attempt* find(const AddressPair& from, const wire::Header& header) const;
  [[nodiscard]] const crypto::Secret& cluster_key_for(const Attempt& attempt) const;
  void expect(Attempt& attempt, wire::SessionId id, std::uint64_t scope);
  [[nodiscard]] Ways ways_for(const Attempt& attempt) const;
  [[nodiscard]] bool is_announced(const Attempt& attempt) const;
  void send(Attempt& attempt);
  [[nodiscard]] Duration longest_retry() const;
  [[nodiscard]] Duration jittered(Duration wait) const;
  void wait_longer(Attempt& attempt);
  void initiate(Attempt& attempt);
  void repeat(Attempt& attempt);
  void start_over(Attempt& attempt);
  void give_up_soon(Attempt& attempt, Status failure);
  void drop_candidate(Attempt& attempt);
  void end(Attempt& attempt);

  HandshakeContext& context_;
  base::Index<Attempt, ById> by_id_;  // the one that its answer will have
  base::Timers<Attempt> timers_;
  base::Pool<Attempt> attempts_;
};

}  // namespace tagwire::transport
