// Paths that drop large packets, and equal paths of which some are bad.
#include "tests/sim/pair.hpp"

namespace tagwire::sim {
namespace {

class Paths : public Pair {
 protected:
  void transfer(Duration limit, std::size_t size = 1'000'000) {
    const Data data = pattern(size);
    Data got(size);
    ASSERT_TRUE(to->receive(kTag, got) && from->send(to.peer(), kTag, data));
    EXPECT_EQ(next(from, limit).status, Status::ok);
    expect_ok(to);
    EXPECT_TRUE(same(got, data));
  }

  void drop_above(std::size_t mtu) {
    sim.filter = [mtu](const Packet& packet) {
      return packet.bytes.size() + packet.to.ip.udp_overhead() <= mtu;
    };
  }
  std::uint32_t mtu() { return from->path(to.peer()).value().mtu; }

  Host& from = sim.add_host({.mtu = 9000});
  Host& to = sim.add_host({.mtu = 9000});
};

TEST_F(Paths, TheMtuFallsToWhatGetsThroughAndSaysSo) {
  std::uint64_t fallbacks = 0;
  for (const auto& [limit, expected] : {std::pair(8950U, 8500U), {1500, 1500}, {1450, 1400}, {1000, 576}}) {
    drop_above(limit);
    transfer(50ms);
    EXPECT_EQ(mtu(), expected);
    EXPECT_EQ(from->stats().mtu_fallbacks.value(), ++fallbacks);
  }
}

TEST_F(Paths, ALoneLargePacketIsEnoughToFindThat) {
  transfer(1s);
  drop_above(1500);
  transfer(50ms, 5000);
}

TEST_F(Paths, TheMtuComesBackWhenThePathIsMended) {
  drop_above(1500);
  transfer(50ms);
  sim.filter = nullptr;
  sim.run_for(11s);
  transfer(50ms);
  EXPECT_EQ(mtu(), 9000U);
}

TEST_F(Paths, NeitherAnOutageNorLossLowersTheMtu) {
  transfer(1s);
  sim.filter = [this, end = sim.now() + 2s](const Packet&) { return sim.now() > end; };
  transfer(5s);
  sim.conditions.loss = 0.05;
  for (int round = 0; round < 20; ++round) transfer(5s);
  EXPECT_EQ(from->stats().mtu_fallbacks.value(), 0U);
}

TEST_F(Paths, ADeadPathIsLeftByAnotherSourcePortInEitherDirection) {
  transfer(1s);
  EXPECT_EQ(from->stats().route_changes.value(), 0U);
  for (const Host* sender : {&from, &to}) {
    std::optional<UdpAddress> dead;
    sim.filter = [&](const Packet& packet) {
      if (packet.from.ip == sender->first.ip && !dead) dead = packet.from;
      return packet.from != dead;
    };
    transfer(500ms);
  }
}

TEST_F(Paths, SoIsOneThatKeepsLosingMuch) {
  std::size_t on_bad = 0;
  std::size_t all = 0;
  sim.filter = [&](const Packet& packet) {
    all += packet.from.ip == from.first.ip ? 1 : 0;
    return packet.from != from.first || (++on_bad, !sim.chance(0.2));
  };
  for (int round = 0; round < 10; ++round) transfer(5s, kTenMegabytes);
  EXPECT_LT(on_bad, all / 3);
}

TEST_F(Paths, AFirewallThatKnowsOnlyTheEndpointsPortsStillLetsItRecover) {
  transfer(1s);
  sim.filter = [this, end = sim.now() + 300ms](const Packet& packet) {
    return sim.now() > end && packet.from.port == kDefaultPort;
  };
  transfer(9s);
}

}  // namespace
}  // namespace tagwire::sim
