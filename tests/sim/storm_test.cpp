// A whole cluster connects to one server at once, with the default time-outs.
#include "tests/sim/pair.hpp"

namespace tagwire::sim {
namespace {

// An engine for each endpoint would need more mappings than a process may have. So each client host makes
// many handshakes, with made-up addresses, and a NAT shows each to the server as an endpoint with a port of
// its own.
class Storm : public Pair {
 protected:
  static constexpr std::uint16_t kPerHost = 500;
  static constexpr std::uint32_t kMadeUp = 0x0a000000;

  // Returns how long it took until the last had connected.
  Duration connect_all(std::size_t endpoints) {
    sim.translate = [this](Packet& packet) {
      if (const std::uint32_t index = packet.to.ip.to_v4() - kMadeUp; index < kPerHost) {
        packet.from.port =
            static_cast<std::uint16_t>(20000 + index + (kPerHost * (packet.from.port - kDefaultPort)));
        packet.to = big.first;
      } else if (packet.to.port >= 20000 && packet.to.port < 20000 + kPerHost) {
        packet.from.ip = Ip::v4(kMadeUp + packet.to.port - 20000);
        packet.to.port = kDefaultPort;
      }
    };
    std::map<Status, std::size_t> outcomes;
    std::size_t ended = 0;
    for (std::size_t made = 0; made < endpoints; made += kPerHost) {
      Host& host = sim.add_host(
          {.endpoint = {.max_operations = kPerHost, .max_peers = kPerHost, .unexpected_bytes = 0}});
      host.on_completion = [&](const Completion& done) { ++outcomes[done.status], ++ended; };
      for (std::uint32_t index = 0; index < kPerHost; ++index)
        EXPECT_TRUE(host->write(Peer({kMadeUp + index, kDefaultPort}), Tag{wire::kProbeTag}, {}));
    }
    const Time start = sim.now();
    EXPECT_TRUE(sim.run_until([&] { return ended == endpoints; }, 200s));
    EXPECT_EQ(outcomes, (std::map<Status, std::size_t>{{Status::no_target, endpoints}}));
    return sim.now() - start;
  }

  Host& big = sim.add_host({.endpoint = {.max_operations = 64, .max_peers = 1 << 17}});
};

// A key exchange is charged 150 us, so 15 s is the least.
TEST_F(Storm, AHundredThousandConnectWithinSeventeenSeconds) {
  const Duration took = connect_all(100'000);
  RecordProperty("milliseconds", static_cast<int>(took / 1ms));
  EXPECT_LT(took, 17s);
}

TEST_F(Storm, APeerAtWorkKeepsThreeQuartersOfTheTimeAndNobodyFails) {
  Time last = sim.now();
  Duration longest{};
  std::size_t round_trips = 0;
  client.on_completion = [&](const Completion& done) {
    EXPECT_EQ(done.status, Status::no_target);
    longest = std::max(longest, sim.now() - std::exchange(last, sim.now()));
    ++round_trips;
    EXPECT_TRUE(client->write(big.peer(), Tag{wire::kProbeTag}, {}));
  };
  sim.conditions.latency = 50us;
  ASSERT_TRUE(client->write(big.peer(), Tag{wire::kProbeTag}, {}));
  ASSERT_TRUE(sim.run_until([&] { return round_trips > 100; }));
  const Duration took = connect_all(2000);
  EXPECT_GE(took, 1999 * 4 * 150us);
  EXPECT_LT(took, 3s);
  EXPECT_LT(longest, 5ms);
}

TEST_F(Storm, BeingToldToWaitHasAnEnd) {
  sim.filter = [&](const Packet& packet) {
    Packet forged{packet.to, client.first, {packet.bytes.begin(), packet.bytes.begin() + wire::kHeaderSize}};
    forged.bytes[0] = static_cast<std::byte>(wire::PacketType::reject);
    forged.bytes[1] = static_cast<std::byte>(wire::Rejection::wait);
    sim.inject(forged);
    return false;
  };
  const Time start = sim.now();
  ASSERT_TRUE(client->send(server.peer(), kTag, {}));
  EXPECT_EQ(next(client, 200s).status, Status::overloaded);
  EXPECT_EQ(sim.now() - start, 120s);
}

}  // namespace
}  // namespace tagwire::sim
