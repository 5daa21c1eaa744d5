// Tests in the simulator how sessions form and end, with lost packets and with dead or restarted peers.
#include "tests/sim/pair.hpp"

namespace tagwire::sim {
namespace {

using Sessions = Pair;

std::uint64_t drops(Host& host) {
  const base::Stats& stats = host->stats();
  return stats.dropped_malformed.value() + stats.dropped_unauthentic.value() +
         stats.dropped_replayed.value() + stats.dropped_unknown_session.value();
}

enum class Mishap : std::uint8_t { drop, duplicate, delay };

void shake_hands(std::uint64_t seed, int victim, Mishap mishap, std::optional<Duration> second_start) {
  Simulator sim(seed);
  Host& a = sim.add_host();
  Host& b = sim.add_host();
  std::vector<Packet> late;
  int count = 0;
  sim.filter = [&](const Packet& packet) {
    if (count++ != victim) return true;
    if (mishap != Mishap::drop) late.push_back(packet);
    if (mishap == Mishap::duplicate) sim.inject(packet);
    return mishap == Mishap::duplicate;
  };
  const auto exchange = [&](Host& from, Host& to) {
    ASSERT_TRUE(to->receive(Tag{}, {}) && from->send(to.peer(), Tag{}, {}));
  };
  exchange(a, b);
  sim.run_for(second_start.value_or(1s));
  exchange(b, a);
  sim.run_for(1s);
  for (Packet& packet : late) sim.inject(std::move(packet));
  sim.run_for(1s);
  exchange(a, b);
  sim.run_for(20s);
  for (Host* host : {&a, &b}) {
    EXPECT_EQ((*host)->stats().sessions_opened.value(), 1U);
    EXPECT_EQ(std::ranges::count(host->completions, Status::ok, &Completion::status), 3);
  }
}

TEST(Handshake, OneSessionFormsWhicheverPacketIsDroppedDuplicatedOrDelayed) {
  for (const auto second_start : {std::optional<Duration>(), {0us}, {3us}, {8us}, {13us}}) {
    for (const Mishap mishap : {Mishap::drop, Mishap::duplicate, Mishap::delay}) {
      for (int victim = 0; victim < 9; ++victim) {
        SCOPED_TRACE(testing::Message() << "packet " << victim << ", mishap " << static_cast<int>(mishap));
        for (const std::uint64_t seed : {1, 2, 3}) shake_hands(seed, victim, mishap, second_start);
      }
    }
  }
}

TEST_F(Sessions, AWrongKeyIsNamedSoon) {
  Host& outsider = sim.add_host({.cluster_key = 2});
  ASSERT_TRUE(outsider->send(server.peer(), kTag, {}));
  const Completion done = next(outsider, 1s);
  EXPECT_EQ(std::pair(done.status, done.effect), std::pair(Status::wrong_key, Effect::none));
  EXPECT_EQ(server->stats().sessions_opened.value(), 0U);
}

TEST_F(Sessions, NoAnswerAndNoDataAreToldApart) {
  sim.filter = [](const Packet&) { return false; };
  ASSERT_TRUE(client->send(server.peer(), kTag, {}));
  EXPECT_EQ(next(client, 11s).status, Status::unreachable);
  sim.filter = [](const Packet& packet) { return packet.type() != wire::PacketType::data; };
  ASSERT_TRUE(client->send(server.peer(), kTag, {}));
  EXPECT_EQ(next(client, 11s).status, Status::peer_lost);
}

TEST_F(Sessions, AFullEndpointSaysSo) {
  Host& small = sim.add_host({.endpoint = {.max_operations = 8, .max_peers = 1}});
  ASSERT_TRUE(client->send(small.peer(), kTag, {}));
  expect_ok(client);
  ASSERT_TRUE(server->send(small.peer(), kTag, {}));
  EXPECT_EQ(next(server).status, Status::overloaded);
  EXPECT_EQ(small->send(server.peer(), kTag, {}).status(), Status::overloaded);
}

TEST_F(Sessions, TruncatedAlteredAndReplayedPacketsAreCountedAndChangeNothing) {
  std::vector<Packet> recorded;
  sim.filter = [&](const Packet& packet) { return recorded.push_back(packet), true; };
  connect();
  Data buffer(100);
  const Data data = pattern(100);
  const Tag tag = expose(buffer, Access::write).tag();
  hold_packets_from(server);
  ASSERT_TRUE(server->write(client.peer(), tag, data));
  ASSERT_TRUE(sim.run_until([&] { return !held.empty(); }));

  const Packet write = held.front();
  const auto expect_dropped = [&](Packet packet) {
    const std::uint64_t before = drops(client);
    client->engine.handle_packets({packet.from}, std::array{Bytes(packet.bytes)});
    EXPECT_EQ(drops(client), before + 1);
  };
  for (std::size_t at = 0; at < write.bytes.size(); ++at) {
    expect_dropped(
        {write.from, write.to, {write.bytes.begin(), write.bytes.begin() + static_cast<std::ptrdiff_t>(at)}});
    for (unsigned bit = 0; bit < 8; ++bit) {
      Packet altered = write;
      altered.bytes[at] ^= static_cast<std::byte>(1U << bit);
      expect_dropped(altered);
    }
  }
  EXPECT_TRUE(same(buffer, Data(100)));
  EXPECT_FALSE(client->engine.has_completions());

  release_held();
  expect_ok(client);
  expect_ok(server);
  std::ranges::fill(buffer, std::byte{0});
  expect_dropped(write);
  for (const Packet& packet : recorded) sim.inject(packet);
  expect_no_more();
  EXPECT_TRUE(same(buffer, Data(100)));
  EXPECT_EQ(server->stats().sessions_opened.value() + client->stats().sessions_opened.value(), 2U);
}

TEST_F(Sessions, AForgedRejectionDoesNotEndASession) {
  connect();
  Data buffer(8);
  const Tag tag = expose(buffer, Access::read).tag();
  sim.filter = [&](const Packet& packet) {
    if (packet.type() != wire::PacketType::data) return true;
    Packet forged{packet.to, packet.from, {packet.bytes.begin(), packet.bytes.begin() + wire::kHeaderSize}};
    forged.bytes[0] = static_cast<std::byte>(wire::PacketType::reject);
    forged.bytes[1] = static_cast<std::byte>(wire::Rejection::unknown_session);
    sim.inject(forged);
    return true;
  };
  connect();
  sim.run_for(20s);
  ASSERT_TRUE(server->read(client.peer(), tag, buffer));
  expect_ok(client);
  EXPECT_EQ(client->stats().sessions_opened.value(), 1U);
}

TEST_F(Sessions, AForgedRejectionDoesNotShortenAHandshakeThatThePeerHasAnswered) {
  const Time healed_at = sim.now() + 2s;
  sim.filter = [&](const Packet& packet) {
    if (packet.type() == wire::PacketType::initiate) {
      Packet forged{packet.to, packet.from, {packet.bytes.begin(), packet.bytes.begin() + wire::kHeaderSize}};
      forged.bytes[0] = static_cast<std::byte>(wire::PacketType::reject);
      forged.bytes[1] = static_cast<std::byte>(wire::Rejection::wrong_key);
      sim.inject(forged);
    }
    return packet.type() != wire::PacketType::confirm || sim.now() >= healed_at;
  };
  ASSERT_TRUE(client->finish(server.peer(), kTag, 0));
  EXPECT_EQ(next(client).status, Status::no_target);
}

TEST_F(Sessions, ARestartedPeerIsAnotherPeer) {
  const Peer old_client = connect();
  Data buffer(8);
  ASSERT_TRUE(server->expose(buffer, {.peer = client.peer(), .tag = kTag}));
  ASSERT_TRUE(server->receive(kTag, buffer, {.peer = old_client}));
  sim.restart(client);
  ASSERT_TRUE(client->read(server.peer(), kTag, buffer));
  EXPECT_EQ(next(client).status, Status::no_target);
  EXPECT_EQ(next(server).status, Status::peer_restarted);
  EXPECT_EQ(next(server).status, Status::peer_restarted);

  ASSERT_TRUE(server->send(old_client, Tag{1}, {}));
  EXPECT_EQ(next(server).status, Status::peer_restarted);
  ASSERT_TRUE(server->send(client.peer(), Tag{2}, {}));
  expect_ok(server);
  EXPECT_FALSE(client->peek(Tag{1}));
}

TEST_F(Sessions, AReplyNeverReachesASuccessorThatItHasToConnectTo) {
  const Peer old_client = connect();
  client->close();
  sim.run_for(1s);
  sim.restart(client);
  ASSERT_TRUE(server->send(old_client, kTag, {}));
  const Completion done = next(server);
  EXPECT_EQ(std::pair(done.status, done.effect), std::pair(Status::peer_restarted, Effect::none));
  EXPECT_FALSE(client->peek(kTag));
}

TEST_F(Sessions, ARestartIsFoundInRoundTrips) {
  connect();
  sim.restart(server);
  ASSERT_TRUE(client->send(server.peer(), kTag, {}));
  EXPECT_EQ(next(client, 1ms).status, Status::peer_restarted);
  EXPECT_FALSE(server->peek(kTag)) << "an old operation is never replayed";
}

TEST_F(Sessions, OurOwnAbsenceIsNotThePeersSilence) {
  connect();
  hold_packets_from(client);
  ASSERT_TRUE(client->send(server.peer(), kTag, {}));
  sim.run_for(10us);
  client.frozen = true;
  sim.run_for(60s);
  client.frozen = false;
  sim.filter = nullptr;
  expect_ok(client);
}

TEST_F(Sessions, AnEndpointTalksToItself) {
  Data data = pattern(200000);
  Data got(data.size());
  ASSERT_TRUE(client->read(client.peer(), client->expose(data, {.peer = client.peer()}).tag(), got));
  expect_ok(client, 2);
  EXPECT_TRUE(same(got, data));
  client->close();
  EXPECT_TRUE(sim.run_until([&] { return client->engine.closed(); }, 10ms));
}

TEST_F(Sessions, TheSmallerMtuApplies) {
  Host& jumbo = sim.add_host({.mtu = 9000});
  std::size_t longest = 0;
  sim.filter = [&](const Packet& packet) { return longest = std::max(longest, packet.bytes.size()), true; };
  const Data data = pattern(20000);
  ASSERT_TRUE(jumbo->send(server.peer(), kTag, data));
  expect_ok(jumbo);
  EXPECT_EQ(longest, 1472U);
}

TEST_F(Sessions, APathSlowerThanTheProbesStillDelivers) {
  sim.conditions.latency = 10ms;
  Host& hasty = sim.add_host({.endpoint = {.max_operations = 8, .peer_timeout = 100ms}});
  ASSERT_TRUE(hasty->send(server.peer(), kTag, {}));
  expect_ok(hasty);
}

TEST_F(Sessions, APeerThatTalksButGetsNoDataIsLost) {
  connect();
  sim.filter = [](const Packet& packet) { return packet.bytes.size() < 200; };
  Data buffer(1200);
  const Tag tag = expose(buffer, Access::write).tag();
  ASSERT_TRUE(server->write(client.peer(), tag, buffer));
  EXPECT_EQ(next(server, 11s).status, Status::peer_lost);
  EXPECT_EQ(next(client, 11s).status, Status::peer_lost);
}

TEST_F(Sessions, ManyDeadAddressesDoNotKeepALiveOneWaiting) {
  Host& busy = sim.add_host({.endpoint = {.max_operations = 1000, .max_peers = 1000}});
  for (std::uint32_t ip = 1; ip <= 300; ++ip) ASSERT_TRUE(busy->send(Peer({ip, 1}), kTag, {}));
  ASSERT_TRUE(busy->send(server.peer(), kTag, {}));
  EXPECT_EQ(next(busy, 1ms).status, Status::ok);
}

TEST_F(Sessions, ClosingTellsThePeerWhatHadArrived) {
  connect();
  hold_packets_from(server);
  ASSERT_TRUE(server->receive(kTag, {}) && client->send(server.peer(), kTag, {}));
  expect_ok(server);
  sim.filter = nullptr;
  server->close();
  expect_ok(client);
}

TEST_F(Sessions, SoDoesItAfterProbesForAMessageOfAnySize) {
  for (const std::size_t size : {0U, 420U, 421U, 1400U, 5000U, 20000U}) {
    sim.restart(server);
    sim.restart(client);
    connect();
    const Data data = pattern(size);
    Data got(size);
    hold_packets_from(server);
    ASSERT_TRUE(server->receive(kTag, got) && client->send(server.peer(), kTag, data));
    expect_ok(server);
    // Neither the acknowledgements nor the probes arrive.
    sim.filter = [](const Packet&) { return false; };
    ASSERT_TRUE(sim.run_until([&] { return client->stats().packets_resent.value() >= 3; }));
    sim.filter = nullptr;
    server->close();
    EXPECT_EQ(next(client).status, Status::ok) << size;
  }
}

TEST_F(Sessions, ALateAcknowledgementSettlesAPacketThatWasProbedFor) {
  connect();
  const Data data = pattern(1000);
  hold_packets_from(server);
  ASSERT_TRUE(client->send(server.peer(), kTag, data));
  ASSERT_TRUE(sim.run_until([&] { return !held.empty(); }));
  sim.filter = [](const Packet&) { return false; };
  ASSERT_TRUE(sim.run_until([&] { return client->stats().packets_resent.value() >= 2; }));
  sim.inject(held.front());
  EXPECT_EQ(next(client, 1us).status, Status::ok);
  EXPECT_EQ(client->stats().packets_lost.value(), 0U);
}

TEST_F(Sessions, AReceiveForOneIncarnationPassesOverAnothersMessage) {
  const Peer old_client = connect();
  ASSERT_TRUE(client->send(server.peer(), kTag, {}, {.immediate = 1}));
  expect_ok(client);
  sim.restart(client);
  const Peer new_client = connect();
  ASSERT_TRUE(client->send(server.peer(), kTag, {}, {.immediate = 2}) &&
              client->send(server.peer(), Tag{8}, {}));
  expect_ok(client, 2);
  ASSERT_TRUE(server->receive(kTag, {}, {.peer = new_client}));
  EXPECT_EQ(next(server).immediate, 2U);
  ASSERT_TRUE(server->receive(Tag{8}, {}, {.peer = old_client}));
  EXPECT_EQ(next(server).status, Status::peer_restarted);
}

TEST_F(Sessions, FramesKeptForAPeerThatDiedAreLetGo) {
  connect();
  const Data lost = pattern(1400);
  sim.run_for(20s);
  sim.filter = [](const Packet& packet) { return packet.bytes.size() < 1400; };
  ASSERT_TRUE(client->send(server.peer(), kTag, lost) &&
              client->send(server.peer(), kTag, std::span(lost).first(500)));
  run_packets_into(server, 1);
  ASSERT_FALSE(server->peek(kTag)) << "the second waits behind the first";
  Simulator::kill(client);
  sim.run_for(11s);
  EXPECT_FALSE(server->public_key(client.peer()));
}

TEST_F(Sessions, ADeadPeerIsLostOnTimeThoughTheWindowIsFull) {
  Host& patient = sim.add_host({.endpoint = {.max_operations = 8, .max_peers = 4, .peer_timeout = 2h}});
  ASSERT_TRUE(patient->send(server.peer(), kTag, {}));
  expect_ok(patient);
  Simulator::kill(server);
  const Data data = pattern(1'000'000);
  ASSERT_TRUE(patient->write(server.peer(), kTag, data));
  EXPECT_EQ(next(patient, 2h + 1s).status, Status::peer_lost);
}

TEST(Turns, PacketsToOnePeerGoInRowsThatShrinkAsMorePeersWait) {
  for (const auto& [peers, least, most] : {std::tuple(2, 8.0, 44.0), std::tuple(60, 1.0, 2.0)}) {
    Simulator sim(1);
    Host& sender = sim.add_host({.burst = 44});
    const Data data(60'000);
    std::vector<Host*> receivers;
    for (int count = 0; count < peers; ++count) {
      Host& receiver = *receivers.emplace_back(&sim.add_host());
      ASSERT_TRUE(receiver->receive(Tag{1}, {}));
      ASSERT_TRUE(sender->send(receiver.peer(), Tag{1}, {}));
    }
    sim.run_for(1s);
    // Only the first windows are counted, which are all open at once.
    std::vector<Ip> destinations;
    sim.filter = [&](const Packet& packet) {
      if (packet.bytes.size() > 1000) destinations.push_back(packet.to.ip);
      return false;
    };
    for (Host* receiver : receivers) ASSERT_TRUE(sender->write(receiver->peer(), Tag{2}, data));
    sim.run_for(50us);
    const auto packets = static_cast<double>(destinations.size());
    const auto rows =
        static_cast<double>(std::unique(destinations.begin(), destinations.end()) - destinations.begin());
    EXPECT_TRUE(packets / rows >= least && packets / rows <= most)
        << packets << " packets in " << rows << " rows";
  }
}

TEST(Members, SixteenGetTheirShareOfThePeersWithinAFifth) {
  constexpr Share kShare{.members = 16};
  constexpr int kEach = 500;
  Simulator sim(1);
  const Host& server = sim.add_host();
  std::array<int, kShare.members> counts{};
  sim.filter = [&](const Packet& packet) { return ++counts.at(kShare.member_for(packet.bytes)), false; };
  for (Host* client : sim.add_dead_hosts(std::size_t{kEach} * kShare.members)) {
    sim.restart(*client);
    ASSERT_TRUE((*client)->send(server.peer(), {}));
    sim.run_for(1us);
    Simulator::kill(*client);
  }
  for (const int count : counts) EXPECT_NEAR(count, kEach, kEach / 5.0);
}

}  // namespace
}  // namespace tagwire::sim
