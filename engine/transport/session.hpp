// A session: the encrypted, acknowledged exchange of packets with one peer.
#pragma once

#include "engine/base/index.hpp"
#include "engine/base/instruments.hpp"
#include "engine/base/stats.hpp"
#include "engine/base/timers.hpp"
#include "engine/transport/advisor.hpp"
#include "engine/transport/bulk.hpp"
#include "engine/transport/liveness.hpp"
#include "engine/transport/membership.hpp"
#include "engine/transport/packet_builder.hpp"
#include "engine/transport/path.hpp"
#include "engine/transport/peer_table.hpp"

namespace tagwire::transport {

struct ById;
struct ByNewAddress;
struct Ready;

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
  base::Index<Session, ByNewAddress> moved;  // by the address that their paths lead to now
  Time now;
  RunOpener opener{};
  SentPackets::Lesson lesson{};  // of the last acknowledgement
  Session* learner = nullptr;    // that has yet to learn it
  Duration unseen{};             // how long the packets now coming in may have waited on this host
};

// A session has no queue or timer of its own: `Transport` asks it what it wants to send and when it needs
// waking.
class Session : public base::Timed,
                public base::Indexed<ById>,
                public base::Indexed<ByNewAddress>,
                public Hook<Ready> {
 public:
  enum class State : std::uint8_t {
    candidate,  // the initiator has sent the last handshake message, and waits for the first data packet
    open,
    doubted,  // its cluster key has been removed, and no request or data passes until the peer proves another
    closing,  // the user is gone, and `close` frames are going out
    finished,
  };

  // How soon the session wants to send. Something that can wait may ride on the application's next call.
  enum class Urge : std::uint8_t { none, can_wait, now };

  Session(SessionContext& context, const Agreement& agreement, State state);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    if (context_.learner == this) context_.learner = nullptr;
  }

  [[nodiscard]] State state() const { return state_; }
  // Whether it has a user.
  [[nodiscard]] bool established() const { return state_ == State::open || state_ == State::doubted; }
  [[nodiscard]] const Remote& remote() const { return remote_; }
  [[nodiscard]] wire::SessionId id() const { return id_; }
  // Whether both sides have that extension.
  [[nodiscard]] bool agreed(std::uint64_t feature) const { return (features_ & feature) != 0; }

  [[nodiscard]] bool was_sent(std::uint64_t number) const { return path_.sent.was_sent(number); }
  [[nodiscard]] Urge urge() const { return urge_; }
  [[nodiscard]] Time deadline() const;
  // Whether the timer that is set will do. The session's own timers are far longer than its path's.
  [[nodiscard]] bool timer_suffices() const {
    return Timed::is_linked() && path_.timer_suffices(due, context_.now);
  }
  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] base::PeerTraffic& traffic() const { return traffic_; }

  // Checks and decrypts the first packet, which has that header, and those that continue its run. If the
  // first fails, it is counted and changes nothing.
  [[nodiscard]] bool authenticate(const wire::Header& header, Datagrams packets, Opened& opened);
  void receive(const AddressPair& from, std::uint64_t number, const Opened& opened, bool congestion_mark);

  // Adds packets to an empty burst, for as long as it has some to send and they fit.
  Outgoing write_packets(Burst& burst);

  // Applies the context's lesson.
  void learn(SentPackets::Settled& settled);
  void on_timer();
  void on_bounce() { liveness_.on_bounce(context_.now); }

  // Ends or doubts a session whose peer the credentials no longer admit.
  void check_admission();

  void open() { state_ = State::open; }
  void raise_urge(Urge urge) { urge_ = std::max(urge_, urge); }
  // Sends the user's progress, which otherwise goes only with the acknowledgement of a new packet.
  void report_progress() {
    if (!path_.received.empty()) schedule_ack(/*promptly=*/true);
  }
  // From now on the peer must answer, for as long as there is work. True if that moves the deadline.
  bool watch() { return liveness_.watch(context_.now); }

  // Both end the user's work with `status`. `close` then tells the peer, and `finish` does not.
  void close(Status status, wire::Code reason);
  void finish(Status status);

  Attachment* attachment = nullptr;
  Urge queued_as = Urge::none;  // the table's note of which queue holds the session

 private:
  // What a session that is closing tells its peer.
  struct Farewell {
    Progress progress;
    wire::Code reason{};
    std::uint8_t tries_left = 0;
  };

  void reveal(Bytes packet, ConstBytes frames) const;
  Verdict read_frames(const AddressPair& from, const Opened& opened, bool& elicits_ack);
  Verdict read_ack(const wire::Frame& frame);
  bool read_optional(const AddressPair& from, const wire::Frame& frame);
  void read_key_proof(const wire::Frame& frame);
  void read_close(const wire::Frame& frame);
  void hand_back(SentPackets::Settled& settled);
  void on_other_address(const AddressPair& from, std::uint64_t number, std::uint8_t flags);
  void read_validation(const AddressPair& from, const wire::Frame& frame);
  const AddressPair& write_validation(Burst& burst);
  void write_mtu_probe(Burst& burst);
  void write_packet(Burst& burst);
  void write_run(Burst& burst, PacketBuilder& packet);
  [[nodiscard]] wire::Header header_for(std::uint64_t number, std::uint8_t flags) const;
  void seal(Bytes packet, const wire::Header& header, crypto::Insert insert = {});
  [[nodiscard]] std::size_t datagram_for(const AddressPair& ends) const;
  void write_frames(PacketBuilder& packet, const Burst& burst, bool probing);
  void ask_for_advice(PacketBuilder& packet);
  void write_ack(PacketBuilder& packet);
  void write_key_query(PacketBuilder& packet, bool probing);
  void write_close(PacketBuilder& packet);
  void schedule_ack(bool promptly);
  void probe();
  void ping(bool unanswered);
  void check_silence();
  void change_route();
  [[nodiscard]] Time probe_deadline() const;
  [[nodiscard]] Time silence_deadline() const;

  SessionContext& context_;
  base::PeerTraffic& traffic_;
  wire::SessionId id_;
  State state_;
  Urge urge_ = Urge::none;
  std::uint64_t features_;
  Liveness liveness_;
  Remote remote_;
  Path path_;
  PathValidator validator_;
  crypto::KeyChain send_key_;
  crypto::KeyChain receive_key_;
  Membership membership_;
  Time doubted_since_;
  Farewell farewell_;
};

inline void SessionContext::catch_up() {
  if (learner == nullptr) return;
  SentPackets::Settled nothing;
  std::exchange(learner, nullptr)->learn(nothing);
}

}  // namespace tagwire::transport
