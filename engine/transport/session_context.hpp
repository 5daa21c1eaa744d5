// What a session stands on: the handshake's outcome, the layer above, and what an endpoint's sessions share.
#pragma once

#include "engine/base/index.hpp"
#include "engine/base/instruments.hpp"
#include "engine/base/stats.hpp"
#include "engine/transport/address_book.hpp"
#include "engine/transport/advisor.hpp"
#include "engine/transport/bulk.hpp"
#include "engine/transport/packet_builder.hpp"
#include "engine/transport/path_set.hpp"
#include "engine/transport/peer_table.hpp"

namespace tagwire::transport {

struct ByNewAddress;

// The other side of a session, as the handshake proved it.
struct Remote {
  PeerHandle peer;
  AddressPair ends;  // of the handshake
  PublicKey public_key{};
  std::uint64_t key_hash = 0;  // as `SessionContext::hash_of` gives it
  std::uint64_t identity = 0;  // a keyed hash of the public key and incarnation, never 0
  wire::Parameters parameters;
};

// The outcome of a handshake.
struct Agreement {
  Remote remote;
  wire::SessionId local_id{};
  crypto::Secret cluster_key;
  crypto::Secret send_secret;
  crypto::Secret receive_secret;
  Ip source{};      // the address to send from, or none for the route's choice
  Duration took{};  // by the handshake's last round trip
};

enum class Verdict : std::uint8_t {
  accepted,
  no_room,    // the packet stays unacknowledged, so its frames come again; all of them are idempotent
  violation,  // the session ends
};

// What the layer above adds to each acknowledgement.
struct Progress {
  std::uint64_t next_request = 0;
  std::uint64_t credit_limit = 0;
};

// The layer above the transport: it gives frames their meaning.
class SessionUser : public RunSplitter {
 public:
  virtual void on_established(Session& session) = 0;
  virtual void on_connect_failed(PeerEntry& peer, Status status) = 0;
  // Every frame in flight has been handed back as lost by now. `ok` means that one side found the session
  // idle, so what the peer has not acted on may go on in a new one.
  virtual void on_ended(Session& session, Status status) = 0;
  // The same, but the work goes on in the next session with this peer. It ends with `if_gone` if none comes.
  virtual void on_suspended(Session& session, Status if_gone) = 0;

  // A packet's frames, which are not checked yet, before `on_frame` gets them one by one.
  virtual void look_ahead(Session& session, ConstBytes frames) = 0;
  virtual Verdict on_frame(Session& session, const wire::Frame& frame) = 0;
  virtual void on_acked(Session& session, FrameList& frames) = 0;
  virtual void on_lost(Session& session, FrameList& frames) = 0;
  // These stay in flight, and the user queues a copy of each. Whichever is acknowledged first counts.
  virtual void on_overdue(Session& session, FrameList& frames) = 0;

  virtual Progress progress(Session& session) = 0;
  // Adds what is queued: heads and payload only if `window_open`. Returns whether any is left that could go.
  virtual bool fill(Session& session, PacketBuilder& packet, bool window_open) = 0;

  // Whether something waits for this peer, so that its silence matters.
  [[nodiscard]] virtual bool has_work(const Session& session) const = 0;
  // Nothing has, and the peer has been quiet for a while.
  virtual void on_quiet(Session& session) = 0;

 protected:
  ~SessionUser() = default;
};

// What all sessions of an endpoint share.
struct SessionContext {
  // A peer cannot work these out, so it cannot aim at a collision.
  template <class T>
  [[nodiscard]] std::uint64_t hash_of(const T& value) const {
    static_assert(std::has_unique_object_representations_v<T>);
    return crypto::short_hash(salt, std::as_bytes(std::span(&value, 1))) | 1;
  }

  // The largest datagram that may go to that peer between these ends.
  [[nodiscard]] std::size_t datagram_for(const Remote& remote, const AddressPair& ends) const {
    return std::min(config.datagram_for(ends), remote.parameters.max_datagram);
  }

  // Finishes the work on the last acknowledgement, if that has waited for a reply to go out first.
  void catch_up();

  const Config& config;
  SessionUser& user;
  PeerTable& peers;
  base::Stats& stats;
  base::Instruments& instruments;
  std::uint64_t packets_per_key;
  crypto::KeyChain::Pool keys;
  crypto::Secret salt;
  Advisor advisor;
  base::Index<Session, ByNewAddress>
      moved;  // by the address of their first path, if they were dialled at another
  PathSet::Store paths;
  AddressBook addresses;
  Time now;
  RunOpener opener{};
  SentPackets::Lesson lesson{};  // of the last acknowledgement
  Session* learner = nullptr;    // that has yet to learn it
  Duration unseen{};             // how long the packets now coming in may have waited on this host
};

}  // namespace tagwire::transport
