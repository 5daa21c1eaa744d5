// Sessions over several links, and over equal links behind a router.
#include "tests/sim/flows.hpp"
#include "tests/sim/pair.hpp"

namespace tagwire::sim {
namespace {

using Health = transport::PathSet::Health;

std::size_t count_paths(Host& host, Health health) {
  std::size_t count = 0;
  host->engine.for_each_session([&](const transport::Session& session) {
    session.paths().for_each(
        [&](const transport::Path& path) { count += session.paths().health_of(path) == health ? 1 : 0; });
  });
  return count;
}

class Spreading : public testing::Test, public Flows {
 protected:
  // In bits per second, after a start-up.
  double rate(Duration start_up, Duration duration) {
    sim.run_for(start_up);
    const std::uint64_t before = (*sinks[0])->stats().data_packets_received.value();
    const std::uint64_t resent = (*senders[0])->stats().packets_resent.value();
    const double busy = measure(duration).busy;
    const auto packets = static_cast<double>((*sinks[0])->stats().data_packets_received.value() - before);
    const auto again = static_cast<double>((*senders[0])->stats().packets_resent.value() - resent);
    EXPECT_EQ((*sinks[0])->stats().dropped_no_room.value(), 0U);
    EXPECT_LT(again, packets / 20);
    return busy * sim.conditions.bits_per_second;
  }

  Host& over_two_rails(double first, double second) {
    hosts.links = 2;
    Host& host = add_stranger();
    host.nics[0].bits_per_second = first;
    host.nics[1].bits_per_second = second;
    start();
    return host;
  }

  Host& over_four_lanes(double each) {
    Host& host = add_stranger();
    host.lanes.assign(4, {.bits_per_second = each});
    start();
    return host;
  }
};

TEST_F(Spreading, TwoRailsAddUp) {
  over_two_rails(200e6, 200e6);
  EXPECT_GT(rate(100ms, 1s), 0.9 * 400e6);
}

TEST_F(Spreading, SoDoRailsOfDifferentSpeeds) {
  over_two_rails(50e6, 200e6);
  EXPECT_GT(rate(100ms, 1s), 0.9 * 250e6);
}

TEST_F(Spreading, SoDoTwoNicsThatAreThemselvesTheBottleneck) {
  for (const bool on_one_switch : {false, true}) {
    Flows flows;
    flows.sim.conditions.bits_per_second = 25e9;
    flows.hosts.links = 2;
    flows.hosts.on_one_switch = on_one_switch;
    flows.add_stranger();
    flows.start();
    flows.sim.run_for(10ms);
    EXPECT_GT(flows.measure(20ms).busy, 1.8) << on_one_switch;
  }
}

TEST_F(Spreading, ARailThatIsFarSlowerToAnswerOnlyStandsBy) {
  hosts.links = 2;
  Host& host = add_stranger();
  host.bits_per_second = 1e9;
  host.nics[1].distance = 20ms;
  start();
  EXPECT_GT(rate(200ms, 200ms), 0.9e9);
  EXPECT_EQ(count_paths(host, Health::up), 2U);
  EXPECT_LT(host.nics[1].bytes_sent, 100'000U);
}

TEST_F(Spreading, TheWindowLimitIsForAllPathsTogether) {
  hosts.endpoint.max_window = 1 << 18;
  distance = 495us;
  over_two_rails(0, 0);
  EXPECT_LT(rate(100ms, 100ms), 1.3 * (1 << 18) * 8 / 1e-3);
}

TEST_F(Spreading, ARailIsInUseAgainWithinASecondOfItsReturn) {
  Host& host = over_two_rails(200e6, 200e6);
  for (Nic& nic : host.nics) {
    sim.run_for(200ms);
    nic.silent = true;
    EXPECT_GT(rate(25ms, 5s), 0.9 * 200e6);
    EXPECT_EQ(count_paths(host, Health::down), 1U);
    nic.silent = false;
    EXPECT_GT(rate(500ms, 500ms), 0.9 * 400e6);
    EXPECT_EQ(count_paths(host, Health::down), 0U);
  }
  EXPECT_EQ(host->stats().sessions_opened.value(), 1U);
}

TEST_F(Spreading, ALinkThatNeverCatchesUpHoldsUpNoOther) {
  Host& host = over_two_rails(200e6, 200e6);
  sim.run_for(200ms);
  host.nics[0].stuck = true;
  EXPECT_GT(rate(25ms, 1s), 0.9 * 200e6);
}

TEST_F(Spreading, FourEqualLinksCarryOneSession) {
  Host& host = over_four_lanes(200e6);
  EXPECT_GT(rate(1s, 5s), 3 * 200e6);
  EXPECT_LE(count_paths(host, Health::up), 4U);
}

TEST_F(Spreading, SoDoFastOnes) {
  over_four_lanes(10e9);
  EXPECT_GT(rate(200ms, 50ms), 3 * 10e9);
}

TEST_F(Spreading, OneOfThemThatLosesATenthCostsOnlyItsOwnShare) {
  for (std::size_t lossy = 0; lossy < 4; ++lossy) {
    Flows flows;
    Host& host = flows.add_stranger();
    host.lanes.assign(4, {.bits_per_second = 200e6});
    host.lanes[lossy].loss = 0.1;
    flows.start();
    flows.sim.run_for(1s);
    EXPECT_GT(flows.measure(3s).busy * 100e9, 2.7 * 200e6) << lossy;
  }
}

TEST_F(Spreading, BehindOneBottleneckASessionStaysOnOnePath) {
  Host& host = add_stranger();
  host.bits_per_second = 200e6;
  start();
  for (int look = 0; look < 50; ++look) {
    sim.run_for(100ms);
    ASSERT_EQ(count_paths(host, Health::up), 1U);
  }
}

TEST_F(Spreading, LanesEndWhenTheirLinksBecomeOne) {
  Host& host = over_four_lanes(200e6);
  sim.run_for(1s);
  ASSERT_GT(count_paths(host, Health::up), 2U);
  host.lanes.resize(1);
  sim.run_for(3s);
  EXPECT_EQ(count_paths(host, Health::up), 1U);
}

TEST_F(Spreading, AFirewallThatKnowsOnlyTheEndpointsPortsLeavesItOneOfThem) {
  sim.filter = [](const Packet& packet) { return packet.from.port == kDefaultPort; };
  over_four_lanes(200e6);
  EXPECT_GT(rate(100ms, 1s), 0.9 * 200e6);
}

TEST_F(Spreading, ASessionWithTwoRailsGetsOneShareOfAPortThatTheyBothCross) {
  sim.conditions.bits_per_second = 10e9;
  hosts.links = 2;
  add_sink().shares_port = true;
  add_stranger();
  hosts.links = 1;
  add_stranger();
  start();
  expect_sound(50ms, 100ms);
}

class TwoLinks : public Pair {
 protected:
  // The longest of that many exchanges.
  Duration exchange(int count = 1) {
    Duration longest{};
    for (; count > 0; --count) {
      const Time start = sim.now();
      for (const auto& [sender, receiver] : {std::pair(&from, &to), std::pair(&to, &from)}) {
        EXPECT_TRUE((*receiver)->receive(kTag, {}, {.peer = sender->peer()}) &&
                    (*sender)->send(receiver->peer(), kTag, {}, {.level = Level::reusable}));
        expect_ok(*sender);
        expect_ok(*receiver);
      }
      longest = std::max(longest, sim.now() - start);
    }
    return longest;
  }

  HostOptions options{.links = 2};
  Host& from = sim.add_host(options);
  Host& to = sim.add_host(options);
};

TEST_F(TwoLinks, ALightSessionHasOnePathUntilThatFallsSilent) {
  exchange(3);
  sim.run_for(10s);
  EXPECT_EQ(from.nics[1].bytes_sent + to.nics[1].bytes_sent, 0U);
  to.nics[0].silent = true;
  EXPECT_LT(exchange(100), 2ms);
}

TEST_F(TwoLinks, EitherRailMayFallSilentInTurn) {
  exchange(100);
  for (int cut = 0; cut < 6; ++cut) {
    Nic& nic = (cut < 3 ? from : to).nics[cut % 2];
    nic.silent = true;
    EXPECT_LT(exchange(1000), 2ms) << cut;
    nic.silent = false;
    // The second time, the other goes before this one has been checked again.
    if (cut != 1) exchange(20'000);
  }
  EXPECT_EQ(from->stats().sessions_opened.value(), 1U);
}

TEST_F(TwoLinks, ASpareRailThatDiesIsNoticedWhileTheOtherWorks) {
  exchange(2000);
  to.nics[1].silent = true;
  for (int round = 0; round < 200; ++round, sim.run_for(10ms)) exchange();
  EXPECT_EQ(count_paths(from, Health::down), 1U);
  EXPECT_EQ(count_paths(to, Health::down), 1U);
}

TEST_F(TwoLinks, APeerThatIsOffItsCoreCostsNoPath) {
  exchange(2000);
  for (int round = 0; round < 50; ++round) {
    to.frozen = true;
    sim.at(sim.now() + (200us * round), [this] { to.frozen = false; });
    exchange(10);
  }
  EXPECT_EQ(from->stats().path_failures.value(), 0U);
}

TEST_F(TwoLinks, AQuietSessionSendsNoChecksAndCloses) {
  exchange(2000);
  sim.run_for(10s);
  const std::uint64_t sent = from->stats().packets_sent.value();
  sim.run_for(60s);
  EXPECT_EQ(from->stats().packets_sent.value(), sent);
  to.nics[0].silent = true;
  sim.run_for(70s);
  EXPECT_EQ(count_paths(from, Health::up) + count_paths(to, Health::up), 0U);
}

TEST_F(TwoLinks, AfterAnIdleCloseThePeersFindEachOtherOnTheOtherRailUnderTheirOldNames) {
  exchange();
  sim.run_for(200s);
  to.nics[0].silent = true;
  EXPECT_LT(exchange(), 200ms);
  EXPECT_EQ(from->stats().sessions_opened.value(), 2U);
}

TEST_F(TwoLinks, AQuietSessionRepeatsItsAddressesUntilThePeerHasThem) {
  // They go with one of its first packets, and then with pings, which are short.
  sim.filter = [this, seen = 0, until = sim.now() + 100ms](const Packet& packet) mutable {
    return packet.type() != wire::PacketType::data || packet.from.ip != from.first.ip || sim.now() > until ||
           (++seen > 3 && packet.bytes.size() > 200);
  };
  Data data = pattern(10'000);
  ASSERT_TRUE(to->receive(kTag, data) && from->send(to.peer(), kTag, data));
  expect_ok(from);
  expect_ok(to);
  sim.run_for(1s);
  from.nics[0].silent = true;
  const Time cut_at = sim.now();
  ASSERT_TRUE(to->finish(from.peer(), kTag, 0));
  EXPECT_EQ(next(to).status, Status::no_target);
  EXPECT_LT(sim.now() - cut_at, 25ms);
}

TEST_F(TwoLinks, ANewSessionWhoseRailDiesBeforeAnyAnnouncementUsesTheAddressesOfTheLast) {
  exchange();
  sim.run_for(200s);
  const auto reopened = [](Host& host) {
    return [&host] { return host->stats().sessions_opened.value() == 2; };
  };
  // The responder's first packet has its addresses, and its request opens the session in that packet's place.
  sim.filter = [this, first = true](const Packet& packet) mutable {
    return packet.type() != wire::PacketType::data ||
           (packet.from.ip == to.first.ip ? !std::exchange(first, false) : packet.from.ip != from.first.ip);
  };
  ASSERT_TRUE(from->finish(to.peer(), kTag, 0));
  ASSERT_TRUE(sim.run_until(reopened(to)));
  sim.run_for(1us);
  ASSERT_TRUE(to->finish(from.peer(), kTag, 0));
  ASSERT_TRUE(sim.run_until(reopened(from)));
  to.nics[0].silent = true;
  EXPECT_EQ(next(from).status, Status::no_target);
}

TEST_F(TwoLinks, APeerThatRestartsWhileTheFirstRailIsDeadIsFoundOnTheOther) {
  exchange(100);
  to.nics[0].silent = true;
  exchange(100);
  sim.restart(to);
  ASSERT_TRUE(from->finish(to.peer(), kTag, 0));
  EXPECT_EQ(next(from, 1s).status, Status::peer_restarted);
  ASSERT_TRUE(from->finish(to.peer(), kTag, 0));
  EXPECT_EQ(next(from, 1s).status, Status::no_target);
}

TEST_F(TwoLinks, AnotherHostThatHasTakenThePeersSecondAddressIsNotTakenForIt) {
  exchange();
  sim.run_for(200s);
  Simulator::kill(to);
  Host& stranger = sim.add_host(options);
  sim.translate = [ours = to.links.all[1].v4.ip(), theirs = stranger.links.all[1].v4.ip()](Packet& packet) {
    if (packet.to.ip == ours) packet.to.ip = theirs;
    if (packet.from.ip == theirs) packet.from.ip = ours;
  };
  ASSERT_TRUE(from->finish(to.peer(), kTag, 0));
  EXPECT_EQ(next(from).status, Status::unreachable);
  EXPECT_GT(stranger->stats().sessions_opened.value(), 0U);
}

TEST_F(TwoLinks, NorIsThisHostIfItHasTakenThatAddress) {
  exchange();
  sim.run_for(200s);
  Simulator::kill(to);
  sim.translate = [old = to.links.all[1].v4.ip(), own = from.links.all[1].v4.ip()](Packet& packet) {
    if (packet.to.ip == own) packet.from.ip = old;
    if (packet.to.ip == old) packet.to.ip = own;
  };
  ASSERT_TRUE(from->finish(to.peer(), kTag, 0));
  EXPECT_EQ(next(from).status, Status::unreachable);
}

TEST_F(TwoLinks, AnAnswerFromAnAddressThatIsNotAllowedDoesNotEndTheWaitForTheOneThatIs) {
  auto list = std::make_shared<transport::AllowList>();
  const pmd_glue::Prefix only(to.first.ip, 32);
  list->add(to.public_key(), {&only, 1});
  Simulator::reload(from, 1, 0, list);
  exchange();
  sim.run_for(200s);
  to.nics[0].silent = true;
  sim.at(sim.now() + 2s, [this] { to.nics[0].silent = false; });
  exchange();
}

TEST_F(TwoLinks, BothRailsReturnBehindAFirewallThatKnowsOnlyTheEndpointsPorts) {
  sim.filter = [](const Packet& packet) { return packet.from.port == kDefaultPort; };
  exchange(2000);
  for (int outage = 0; outage < 40; ++outage) {
    to.nics[0].silent = to.nics[1].silent = true;
    sim.at(sim.now() + 60ms + (17ms * outage), [=, this] { to.nics[outage % 2].silent = false; });
    ASSERT_TRUE(to->finish(from.peer(), kTag, 0) && from->finish(to.peer(), kTag, 0));
    ASSERT_EQ(next(from).status, Status::no_target);
    ASSERT_EQ(next(to).status, Status::no_target);
    exchange(100);
    to.nics[0].silent = to.nics[1].silent = false;
    for (int round = 0; round < 100; ++round, sim.run_for(10ms)) exchange();
    ASSERT_EQ(count_paths(from, Health::up) + count_paths(to, Health::up), 4U) << outage;
  }
}

TEST_F(TwoLinks, ALinkThatComesUpLaterIsAnnouncedAndUsed) {
  const pmd_glue::OwnLink second = std::exchange(to.links.all[1], {.up = false});
  to.nics[1].silent = true;
  exchange(2000);
  to.links.all[1] = second;
  ++to.links.version;
  to.nics[1].silent = false;
  exchange(5000);
  EXPECT_EQ(count_paths(from, Health::up), 2U);
}

TEST_F(TwoLinks, AnAddressThatTheAllowListDoesNotGiveThePeerCarriesNothing) {
  auto list = std::make_shared<transport::AllowList>();
  const pmd_glue::Prefix only(to.first.ip, 32);
  list->add(to.public_key(), {&only, 1});
  Simulator::reload(from, 1, 0, list);
  exchange(5000);
  EXPECT_EQ(from.nics[1].bytes_sent, 0U);
  EXPECT_GT(to.nics[1].bytes_sent, 0U);
  EXPECT_EQ(count_paths(to, Health::up), 1U);
}

TEST_F(TwoLinks, AnAddressThatThePeerOnlyClaimsGetsAFewShortChecks) {
  Host& victim = sim.add_host(options);
  to.links.all[1] = victim.links.all[1];
  std::size_t bytes = 0;
  sim.filter = [&](const Packet& packet) {
    bytes += packet.to.ip == victim.links.all[1].v4.ip() ? packet.bytes.size() : 0;
    return true;
  };
  to.nics[1].silent = true;
  const Data data(kTenMegabytes);
  for (int round = 0; round < 10; ++round) {
    Data got(data.size());
    ASSERT_TRUE(to->receive(kTag, got) && from->send(to.peer(), kTag, data));
    expect_ok(from);
    expect_ok(to);
  }
  EXPECT_GT(bytes, 0U);
  EXPECT_LT(bytes, 1000U);
}

TEST_F(TwoLinks, TheSecondRailWorksThroughANatThatForgetsItsPorts) {
  std::uint16_t shift = 100;
  sim.translate = [&, inside = from.links.all[1].v4.ip()](Packet& packet) {
    if (packet.from.ip == inside) packet.from.port += shift;
    if (packet.to.ip == inside) packet.to.port -= shift;
  };
  exchange(5000);
  EXPECT_EQ(count_paths(to, Health::up), 2U);
  to.nics[0].silent = true;
  EXPECT_LT(exchange(100), 2ms);
  shift = 200;
  EXPECT_LT(exchange(100), 200ms);
}

TEST_F(TwoLinks, ItsLastRailIsCheckedAgainIfTheFirstCheckToANewPortIsLost) {
  std::uint16_t shift = 100;
  const Ip inside = from.links.all[1].v4.ip();
  sim.translate = [&](Packet& packet) {
    if (packet.from.ip == inside) packet.from.port += shift;
    if (packet.to.ip == inside) packet.to.port -= shift;
  };
  exchange(5000);
  to.nics[0].silent = true;
  for (int spared = 0; spared < 8; ++spared) {
    exchange(100);
    sim.run_for(50ms);
    shift += 100;
    sim.filter = [count = 0, spared, this](const Packet& packet) mutable {
      return count_paths(to, Health::up) > 0 || packet.from.ip != to.links.all[1].v4.ip() ||
             count++ != spared;
    };
    EXPECT_LT(exchange(), 500ms) << spared;
  }
}

TEST_F(TwoLinks, APeerWithoutTheExtensionGetsOnePath) {
  Host& old = sim.add_host({.features = wire::kAllFeatures & ~wire::kPaths, .links = 2});
  for (int round = 0; round < 2000; ++round) {
    ASSERT_TRUE(from->finish(old.peer(), kTag, 0));
    ASSERT_EQ(next(from).status, Status::no_target);
  }
  EXPECT_EQ(from.nics[1].bytes_sent + old.nics[1].bytes_sent, 0U);
}

}  // namespace
}  // namespace tagwire::sim
