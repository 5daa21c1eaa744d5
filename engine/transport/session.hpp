// A session: the encrypted, acknowledged exchange of packets with one peer.
#pragma once

#include "engine/base/timers.hpp"
#include "engine/transport/liveness.hpp"
#include "engine/transport/membership.hpp"
#include "engine/transport/path_finder.hpp"

namespace tagwire::transport {

struct ById;
struct ByPeersId;
struct Ready;

// A session has no queue or timer of its own: `Transport` asks it what it wants to send and when it needs
// waking.
class Session : public base::Timed,
                public base::Indexed<ById>,
                public base::Indexed<ByPeersId>,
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
  [[nodiscard]] bool heard() const { return liveness_.heard(); }
  [[nodiscard]] bool established() const { return state_ == State::open || state_ == State::doubted; }
  [[nodiscard]] const Remote& remote() const { return remote_; }
  [[nodiscard]] wire::SessionId id() const { return id_; }
  // Whether both sides have that extension.
  [[nodiscard]] bool agreed(std::uint64_t feature) const { return (features_ & feature) != 0; }

  // The path on which a packet with this number has gone to that address, if the peer was ever heard there.
  [[nodiscard]] const Path* path_of(std::uint64_t number, const UdpAddress& to);
  [[nodiscard]] Urge urge() const { return urge_; }
  [[nodiscard]] Time deadline() const;
  // Whether the timer that is set will do. The session's own timers are far longer than its path's.
  [[nodiscard]] bool timer_suffices() const {
    return Timed::is_linked() && paths_.timer_suffices(due, context_.now);
  }
  [[nodiscard]] const PathSet& paths() const { return paths_; }
  [[nodiscard]] base::PeerTraffic& traffic() const { return traffic_; }

  // Checks and decrypts the first packet, which has that header, and those that continue its run. If the
  // first fails, it is counted and changes nothing.
  [[nodiscard]] bool authenticate(const wire::Header& header, Datagrams packets, Opened& opened);
  void receive(const AddressPair& from, std::uint64_t number, const Opened& opened, bool congestion_mark);

  // Adds up to `most` packets to the empty burst of one link. If it adds none and still wants to send, the
  // link that it needs is behind.
  Outgoing write_packets(Bursts bursts, std::size_t most);

  void on_timer();
  void on_bounce() { liveness_.on_bounce(context_.now); }

  // Ends or doubts a session whose peer the credentials no longer admit.
  void check_admission();

  void open();
  void raise_urge(Urge urge) { urge_ = std::max(urge_, urge); }
  // Sends the user's progress, which otherwise goes only with the acknowledgement of a new packet.
  void report_progress();
  // From now on the peer must answer, for as long as there is work. True if that moves the deadline.
  bool watch() { return liveness_.watch(context_.now); }

  // Both end the user's work with `status`, or suspend it. `close` then tells the peer, and `finish` does
  // not.
  void close(Status status, wire::Code reason);
  void finish(Status status, bool suspends = false);

  Attachment* attachment = nullptr;
  Urge queued_as = Urge::none;  // the table's note of which queue holds the session

 private:
  // What a session that is closing tells its peer.
  struct Farewell {
    Progress progress;
    wire::Code reason{};
    std::uint8_t tries_left = 0;
  };

  friend SessionContext;
  using Turn = PathSet::Turn;

  // These are in session_input.cpp.
  void reveal(Bytes packet, ConstBytes frames) const;
  Verdict read_frames(const AddressPair& from, Inflow& inflow, const Opened& opened, bool& elicits_ack);
  Verdict read_ack(const wire::Frame& frame);
  void learn(Path& path, SentPackets::Settled& settled);
  bool read_optional(const AddressPair& from, Inflow& inflow, std::uint8_t flags, const wire::Frame& frame);
  void read_key_proof(const wire::Frame& frame);
  void read_close(const wire::Frame& frame);
  void on_other_address(const AddressPair& from, std::uint64_t number, std::uint8_t flags);
  void read_validation(const AddressPair& from, const wire::Frame& frame);

  // These are in session_output.cpp.
  Outgoing write_turn(const Turn& turn, Bursts bursts, std::size_t most);
  Outgoing write_on_several(Bursts bursts, std::size_t most);
  Outgoing write_validation(Bursts bursts);
  Outgoing write_check(Path& path, Burst& burst);
  void write_mtu_probe(Path& path, Burst& burst);
  void write_packet(const Turn& turn, Bursts bursts, Burst& burst);
  void write_run(Path& path, Burst& burst, PacketBuilder& packet);
  [[nodiscard]] std::uint64_t packets_per_key() const;
  [[nodiscard]] wire::Header header_for(std::uint64_t number, std::uint8_t port, std::uint8_t flags) const;
  void seal(Bytes packet, const wire::Header& header, crypto::Insert insert = {});
  void write_frames(const Turn& turn, Bursts bursts, PacketBuilder& packet, bool probing);
  void ask_for_advice(Path& path, PacketBuilder& packet) const;
  void write_acks(const Path& path, Bursts bursts, PacketBuilder& packet, bool with_progress);
  void write_ack(Inflow& inflow, const Path& path, PacketBuilder& packet);
  void write_key_query(Path& path, Bursts bursts, PacketBuilder& packet, bool probing);
  void write_close(Path& path, PacketBuilder& packet);

  void hand_back(Path& path, SentPackets::Settled& settled);
  void review_paths();
  void probe(Path& path);
  void ping(Path& path, bool unanswered);
  void check_silence();
  void change_route(Path& path);
  [[nodiscard]] Time probe_deadline(const Path& path) const;
  [[nodiscard]] Time silence_deadline() const;

  SessionContext& context_;
  base::PeerTraffic& traffic_;
  wire::SessionId id_;
  State state_;
  Urge urge_ = Urge::none;
  std::uint64_t features_;
  Liveness liveness_;
  Remote remote_;
  PathSet paths_;
  PathFinder finder_;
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
  Session& session = *std::exchange(learner, nullptr);
  session.learn(session.paths_.first(), nothing);
}

}  // namespace tagwire::transport
