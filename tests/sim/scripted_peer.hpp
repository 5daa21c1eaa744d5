// A peer that has the cluster key, and sends a real engine whatever frames a test chooses.
#pragma once

#include <deque>

#include "tests/patterns.hpp"
#include "tests/sim/simulator.hpp"

namespace tagwire::sim {

// The peer is the real transport, under a user that writes what it is given and ignores all that it hears.
class ScriptedPeer : transport::SessionUser {
 public:
  static constexpr Address kVictim{1, 1};
  static constexpr Address kPeer{2, 2};
  static constexpr std::uint32_t kDatagram = 1472;
  static constexpr auto kMtu = [](const AddressPair& /*ends*/) { return 1500U; };

  ScriptedPeer() { mappings_.add(disk); }

  // Sends one packet, connecting first if the last one ended the session. With a `run`, `frames` is the start
  // of a frame's header, and bulk packets go out for it, as far as the window allows.
  void send(const Data& frames, const Data& run = {}) {
    for (int tries = 0; session_ == nullptr; ++tries) {
      if (tries == 1000) throw std::runtime_error("the victim takes no connection");
      peer_.connect(*peers_.hold({{Ip::v4(kVictim.ip), kVictim.port}}));
      pass(10ms);
    }
    script_ = frames;
    run_ = run;
    peer_.wake(*session_, Session::Urge::now);
    pass({});
  }

  void pass(Duration time) {
    victim.engine.set_time(now_ += time);
    peer_.set_time(now_);
    peer_.run_timers();
    std::array<std::byte, std::size_t{4} * kDatagram> room{};
    Burst burst;
    for (int round = 0; round < 4; ++round) {
      while (peer_.poll_transmit(std::array{&burst.lend(room, 4)}, Session::Urge::can_wait))
        victim.engine.handle_packets({{Ip::v4(kPeer.ip), source_port}}, burst.datagrams());
      victim.engine.run_timers();
      while (victim.engine.poll_transmit(std::array{&burst.lend(room, 4)}))
        peer_.handle_packets({{Ip::v4(kVictim.ip), kVictim.port}}, burst.datagrams(), false);
    }
  }

  std::vector<Completion> reap() {
    std::vector<Completion> completions;
    for (Completion done; victim.poll({&done, 1}) == 1;) completions.push_back(done);
    return completions;
  }

 private:
  using Session = transport::Session;

  void on_established(Session& established) override { session_ = &established; }
  void on_connect_failed(transport::PeerEntry& /*peer*/, Status /*status*/) override {}
  void on_ended(Session& /*session*/, Status /*status*/) override { session_ = nullptr; }
  void on_suspended(Session& /*session*/, Status /*if_gone*/) override { session_ = nullptr; }
  void look_ahead(Session& /*session*/, ConstBytes /*frames*/) override {}
  transport::Verdict on_frame(Session& /*session*/, const wire::Frame& /*frame*/) override {
    return transport::Verdict::accepted;
  }
  void on_acked(Session& /*session*/, transport::FrameList& /*frames*/) override {}
  void on_lost(Session& /*session*/, transport::FrameList& /*frames*/) override {}
  void on_overdue(Session& /*session*/, transport::FrameList& /*frames*/) override {}
  transport::SentFrame& split(transport::SentFrame& /*run*/, std::size_t /*payload*/) override {
    return records_.emplace_back();
  }
  transport::Progress progress(Session& /*session*/) override { return {0, 1 << 20}; }
  [[nodiscard]] bool has_work(const Session& /*session*/) const override { return false; }
  void on_quiet(Session& /*session*/) override {}
  bool fill(Session& /*session*/, transport::PacketBuilder& packet, bool /*window_open*/) override {
    if (script_.size() > packet.room()) return true;
    if (!script_.empty() && !run_.empty()) {
      if (packet.run_packets == 0) return !packet.empty();
      packet.run = ConstBytes(run_).first(std::min(run_.size(), packet.run_packets * packet.stride()));
      packet.reliable.push_back(records_.emplace_back());
    }
    packet.cursor = std::ranges::copy(std::exchange(script_, {}), packet.cursor).out;
    return false;
  }

  Time now_{1h};
  std::mt19937_64 random_{1};
  crypto::Entropy entropy_ = [this](Bytes out) {
    std::ranges::generate(out, [this] { return static_cast<std::byte>(random_()); });
  };
  transport::Credentials credentials_{.identity = crypto::KeyPair::from(crypto::random_secret(entropy_))};
  std::deque<transport::SentFrame> records_;
  base::Stats stats_;
  base::Instruments instruments_;
  transport::PeerTable peers_{16, 16, entropy_};
  transport::Transport peer_{{.credentials = credentials_,
                              .entropy = entropy_,
                              .mtu_towards = kMtu,
                              .max_peers = 4,
                              .peer_timeout = 10s,
                              .max_requests = wire::kMinRequests,
                              .max_eager = 1000,
                              .features = wire::kAllFeatures},
                             *this,
                             peers_,
                             stats_,
                             instruments_,
                             now_};
  Session* session_ = nullptr;
  Data script_;
  Data run_;
  rma::PersistentMappings mappings_;

 public:
  // The port that the victim sees, which a NAT may change.
  std::uint16_t source_port = kPeer.port;
  std::shared_ptr<ForgetfulMapping> disk = std::make_shared<ForgetfulMapping>(5000);
  BareEndpoint victim{{.options = HostOptions().endpoint,
                       .credentials = credentials_,
                       .entropy = entropy_,
                       .mtu_towards = kMtu,
                       .mappings = &mappings_},
                      now_};
};

}  // namespace tagwire::sim
