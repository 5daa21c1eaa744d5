// A path: one way through the network to a peer, with all that has been learned about it.
#pragma once

#include "engine/transport/path_mtu.hpp"
#include "engine/transport/probe_timer.hpp"
#include "engine/transport/sent_packets.hpp"
#include "engine/transport/source_port_picker.hpp"
#include "telemetry/counter.hpp"

namespace tagwire::transport {

// It is this side's way out: a link, a remote address and a source port. It has its own packet numbers, what
// is in flight, and the controller. Its timers:
//   loss     a packet that later ones overtook is declared lost
//   pacing   congestion control lets the next packet go
//   probe    nothing came back in time: send again, and double the wait
class Path {
 public:
  enum class State : std::uint8_t {
    untried,  // it carries only checks and acknowledgements
    live,
    down,  // the same, after it has gone silent while another path was answered
  };

  // What `PathFinder` keeps with each path.
  struct Standing {
    static constexpr std::uint8_t kMissesToGiveUp = 4;

    State state = State::live;
    bool lane = false;  // it differs from another path only in its source port
    bool owes_check = false;
    std::uint8_t misses = 0;  // checks since the last answer
    std::uint64_t token = 0;
    Time answered_at{};
    Time due{};  // for a check, or the end of a lane's lease
  };

  // With a local address in `ends`, packets leave from it. The route chooses otherwise.
  Path(std::size_t id, const AddressPair& ends, std::size_t datagram, std::size_t max_window,
       std::uint64_t random, RunSplitter& splitter, Time now)
      : mtu(datagram, ends.remote.ip.udp_overhead()),
        congestion(datagram, max_window),
        sent(splitter, id),
        probes(random, now),
        id_(static_cast<std::uint8_t>(id)),
        ends_(ends),
        local_(ends.local) {}

  [[nodiscard]] std::uint8_t id() const { return id_; }
  [[nodiscard]] const AddressPair& ends() const { return ends_; }
  [[nodiscard]] bool live() const { return standing.state == State::live; }
  // It is live, and no acknowledgement is overdue.
  [[nodiscard]] bool healthy() const { return live() && probes.count() == 0; }
  // Whether those ends have the same link and the same host address.
  [[nodiscard]] bool runs_along(const AddressPair& ends) const {
    return ends_.link == ends.link && ends_.remote.ip == ends.remote.ip;
  }
  [[nodiscard]] tagwire::Path describe() const;

  // Whether the window and the pacer let data go now.
  bool try_window(Time now, telemetry::Counter& stalls) {
    if (sent.opens_at(congestion) <= now) return held_back_ = false, true;
    if (!std::exchange(held_back_, true)) stalls.add();
    return false;
  }
  // Whether they did not at the last try.
  [[nodiscard]] bool held_back() const { return held_back_; }
  void release() { held_back_ = false; }
  // Call when `sent` has had it.
  void on_ack(const wire::Ack& ack, Time now, SentPackets::Settled& settled);
  // Gives up all that is in flight.
  void abandon(FrameList& frames);

  // These leave out the probes, which depend on the session's state.
  [[nodiscard]] Time deadline() const { return std::min(pacing_deadline(), sent.loss_deadline(round_trip)); }
  // True if there is something to send.
  bool on_timer(Time now, SentPackets::Settled& settled);
  // Whether a timer that is due then will do, which is quicker to tell than the deadlines. No probe of a
  // packet that goes out now is due before its answer is overdue.
  [[nodiscard]] bool timer_suffices(Time due, Time now) const {
    return due <= now + round_trip.bound() + ProbeTimer::kSlack && !sent.overtaken() &&
           due <= pacing_deadline();
  }

  // Nothing is getting through, so it tries another source port. With `any_source`, for a peer that can
  // follow it, some tries also let the route choose the source address.
  void reroute(bool any_source);
  // The peer has asked to hear from the endpoint's own port at the local end of these.
  void leave_from(const AddressPair& ends);
  // `datagram` is the largest that the route there takes.
  void move_to(const AddressPair& ends, std::size_t datagram);
  // What it has learned of the way no longer holds.
  void start_afresh(std::size_t datagram);

  SourcePortPicker ports;
  PathMtu mtu;
  RoundTrip round_trip;
  Congestion congestion;
  SentPackets sent;
  ProbeTimer probes;
  Standing standing;
  std::uint64_t bytes_sent = 0;
  std::uint64_t packets_lost = 0;

 private:
  [[nodiscard]] Time pacing_deadline() const { return held_back_ ? sent.opens_at(congestion) : kNever; }

  std::uint8_t id_;
  bool held_back_ = false;
  AddressPair ends_;
  Ip local_;
};

// Checks that a peer really is at a new address before packets go there, as QUIC does. A challenge with a
// random token goes to that address, and the same token must come back from it. So neither a copy of the
// peer's packet nor the peer itself can turn the traffic on a third host.
//
// It has no timer. Each further packet from the new address may bring another challenge.
class PathValidator {
 public:
  struct Message {
    AddressPair to;
    wire::FrameType type{};
    std::uint64_t token = 0;
  };

  [[nodiscard]] bool may_challenge(Time now) const { return now >= next_challenge_; }
  // `token` is used if the ends are new. No other challenge is made before `next`.
  void challenge(const AddressPair& ends, std::uint64_t token, Time next);
  void on_challenge(const AddressPair& from, std::uint64_t token);
  // True, and only once, if this completes the check.
  bool on_answer(const AddressPair& from, std::uint64_t token);

  [[nodiscard]] bool has_message() const { return owed_ != 0; }
  const Message& pop_message();

 private:
  static constexpr std::uint8_t kChallenge = 1;
  static constexpr std::uint8_t kAnswer = 2;

  std::uint8_t owed_ = 0;
  Time next_challenge_;
  Message challenge_;
  Message answer_;
};

}  // namespace tagwire::transport
