// A model of one TCP CUBIC flow (RFC 9438), which fills the queue of a host's port until it loses a packet.
#pragma once

#include <cmath>

#include "tests/sim/simulator.hpp"

namespace tagwire::sim {

// It always has data, hears of each packet's fate after a round trip, and sends nothing again.
class CubicFlow {
 public:
  static constexpr std::size_t kPacket = 1472;

  // A gentle one leaves slow start at once, as Linux's does when it meets a queue.
  CubicFlow(Simulator& sim, Host& to, bool gentle = false) : sim_(sim), to_(to) {
    if (gentle) {
      reno_ = highest_ = window_;
      cut_at_ = sim_.now();
    }
    send();
  }
  void stop() { stopped_ = true; }
  [[nodiscard]] double bytes() const { return bytes_; }  // on the wire, so far

 private:
  static constexpr double kBeta = 0.7;
  static constexpr double kCubic = 0.4;

  void send() {
    for (; !stopped_ && in_flight_ < window_; ++in_flight_) {
      // Without some jitter, it would take the very slot that its last packet has freed.
      const auto jitter = static_cast<std::uint64_t>(2 * kPacket * 8e9 / sim_.conditions.bits_per_second);
      sim_.at(sim_.now() + Duration(sim_.below(jitter)), [this] { enqueue(); });
    }
  }

  void enqueue() {
    const Time arrival = sim_.forward(to_, kPacket);
    const bool lost = arrival == kNever;
    if (!lost) {
      bytes_ += kPacket + Simulator::kWireOverhead;
      last_arrival_ = arrival;
    }
    sim_.at(std::max(last_arrival_, sim_.now()) + sim_.conditions.latency, [this, lost, sent = sim_.now()] {
      --in_flight_;
      if (sent > cut_at_) lost ? cut() : grow();
      send();
    });
  }

  void cut() {
    highest_ = window_ < highest_ ? window_ * (1 + kBeta) / 2 : window_;
    reno_ = window_ = std::max(2.0, window_ * kBeta);
    plateau_ = std::cbrt((highest_ - window_) / kCubic);
    cut_at_ = sim_.now();
  }

  void grow() {
    if (highest_ == 0) {
      ++window_;
      return;
    }
    const double cubic =
        highest_ +
        (kCubic * std::pow(std::chrono::duration<double>(sim_.now() - cut_at_).count() - plateau_, 3));
    reno_ += (reno_ < highest_ ? 3 * (1 - kBeta) / (1 + kBeta) : 1) / window_;
    window_ = std::max(reno_, window_ + (std::clamp(cubic - window_, 0.0, window_ / 2) / window_));
  }

  Simulator& sim_;
  Host& to_;
  double window_ = 10;  // in packets, as are the next three
  double in_flight_ = 0;
  double highest_ = 0;
  double reno_ = 0;
  double plateau_ = 0;  // seconds after a cut
  double bytes_ = 0;
  Time cut_at_;
  Time last_arrival_;
  bool stopped_ = false;
};

}  // namespace tagwire::sim
