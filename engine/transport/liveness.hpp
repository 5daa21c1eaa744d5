// Decides when a session's peer is pinged, when it counts as lost, and when the session is idle.
#pragma once

#include "engine/transport/config.hpp"

namespace tagwire::transport {

// A peer is lost when it has been silent for `peer_timeout`, or for `dead_timeout` once a packet has bounced.
// So is a peer that talks, but acknowledges no frame for that long.
class Liveness {
 public:
  enum class State : std::uint8_t {
    unheard,  // no data packet has come yet, so the peer's credit is not known
    watched,  // the peer must answer
    resting,  // nothing waits for it, and the session closes after `idle_timeout`
  };
  // A quiet peer gets at least this many chances to answer.
  static constexpr int kPingsPerTimeout = 16;

  Liveness(const Config& config, Time now) : config_(config), silent_since_(now) {}

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] bool heard() const { return state_ != State::unheard; }

  // True for the first packet.
  bool on_packet(Time now) {
    silent_since_ = now;
    return std::exchange(state_, State::watched) == State::unheard;
  }
  // True if it was resting.
  bool watch(Time now) {
    if (state_ != State::resting) return false;
    state_ = State::watched;
    silent_since_ = now;
    return true;
  }
  void rest() { state_ = State::resting; }
  void on_bounce(Time now) { bounced_at_ = now; }

  void on_frames_sent(Time now) {
    stalled_since_ = std::min(stalled_since_, now);
    watch(now);
  }
  void on_frames_acked(Time now) { stalled_since_ = now; }
  void on_nothing_in_flight() { stalled_since_ = kNever; }
  // While this thread was not running it could not have heard the peer, so that time does not count.
  void excuse(Duration absence, Time now) {
    silent_since_ = std::min(now, silent_since_ + absence);
    if (stalled_since_ != kNever) stalled_since_ = std::min(now, stalled_since_ + absence);
  }

  [[nodiscard]] Time stall_deadline() const { return after(stalled_since_, patience()); }
  [[nodiscard]] Time silence_deadline() const { return after(silent_since_, patience()); }
  // The first ping waits longer than the others, since most silences end by themselves.
  [[nodiscard]] Time first_ping() const { return after(silent_since_, config_.dead_timeout / 4); }
  [[nodiscard]] Duration ping_period() const { return config_.dead_timeout / kPingsPerTimeout; }
  // When the silence is next looked at. `last_asked` is when a packet last called for an answer.
  [[nodiscard]] Time next_check(Time last_asked) const {
    if (state_ == State::resting) return after(silent_since_, config_.idle_timeout);
    return std::min(std::max(first_ping(), after(last_asked, ping_period())), silence_deadline());
  }
  [[nodiscard]] Time unanswered_since() const { return heard() ? stalled_since_ : silent_since_; }

 private:
  [[nodiscard]] Duration patience() const {
    return bounced_at_ >= silent_since_ ? config_.dead_timeout : config_.peer_timeout;
  }

  const Config& config_;
  State state_ = State::unheard;
  Time silent_since_;
  Time bounced_at_;
  Time stalled_since_ = kNever;  // since when frames have been out, and none was acknowledged
};

}  // namespace tagwire::transport
