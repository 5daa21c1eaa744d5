// The simulator's usual fixture: a client and a server on a quiet network.
#pragma once

#include <gtest/gtest.h>

#include "tests/patterns.hpp"
#include "tests/sim/simulator.hpp"

namespace tagwire::sim {

class Pair : public testing::Test {
 protected:
  // The host's oldest completion that no test has taken.
  Completion next(Host& host, Duration limit = 60s) {
    if (!sim.run_until([&] { return !host.completions.empty(); }, limit))
      throw std::runtime_error("no completion came");
    const Completion done = host.completions.front();
    host.completions.erase(host.completions.begin());
    return done;
  }

  void expect_ok(Host& host, int count = 1) {
    for (; count > 0; --count) EXPECT_EQ(next(host).status, Status::ok);
  }

  void expect_no_more() {
    sim.run_for(30s);
    EXPECT_TRUE(client.completions.empty());
    EXPECT_TRUE(server.completions.empty());
  }

  // Forms the session, and returns the client as the server knows it.
  Peer connect() {
    EXPECT_TRUE(server->receive(kHello, {}));
    EXPECT_TRUE(client->send(server.peer(), kHello, {}));
    expect_ok(client);
    const Peer sender = next(server).peer;
    sim.run_for(10ms);
    return sender;
  }

  // From now on the host's packets are kept in `held`, and not delivered.
  void hold_packets_from(const Host& host) {
    sim.filter = [this, from = host.first](const Packet& packet) {
      if (packet.from.ip == from.ip) held.push_back(packet);
      return packet.from.ip != from.ip;
    };
  }

  void release_held() {
    sim.filter = nullptr;
    for (Packet& packet : std::exchange(held, {})) sim.inject(std::move(packet));
  }

  // Runs until the host has taken this many more packets with data.
  void run_packets_into(Host& host, std::uint64_t count) {
    const std::uint64_t goal = host->stats().data_packets_received.value() + count;
    ASSERT_TRUE(sim.run_until([&] { return host->stats().data_packets_received.value() >= goal; }));
  }

  // The client's buffer, open to the server.
  Target expose(Data& buffer, Access access, TargetOptions options = {}) {
    options.peer = server.peer();
    options.access = access;
    const Target target = client->expose(buffer, options);
    EXPECT_TRUE(target);
    return target;
  }

  static constexpr Tag kHello{0xabc};
  static constexpr Tag kTag{7};
  static constexpr std::size_t kTenMegabytes = 10'000'000;

  Simulator sim{1};
  Host& client = sim.add_host();
  Host& server = sim.add_host();
  std::vector<Packet> held;
};

}  // namespace tagwire::sim
