// Peers that move, hosts with several addresses, and handshakes on a path that is dead for one port.
#include "tests/sim/pair.hpp"

namespace tagwire::sim {
namespace {

class Moves : public Pair {
 protected:
  // Starts a long message each way, and returns when both are under way.
  void start(Host& a, Host& b) {
    got = {Data(data.size()), Data(data.size())};
    ASSERT_TRUE(a->receive(kTag, got[0], {.peer = b.peer()}) && b->receive(kTag, got[1], {.peer = a.peer()}));
    ASSERT_TRUE(a->send(b.peer(), kTag, data) && b->send(a.peer(), kTag, data));
    run_packets_into(b, 100);
  }

  void expect_both_arrive(Host& a, Host& b, Duration limit) {
    for (Host* host : {&a, &a, &b, &b}) {
      const Completion done = next(*host, limit);
      EXPECT_EQ(done.status, Status::ok);
      EXPECT_EQ(done.peer.address(), (host == &a ? b : a).address) << "a peer keeps its name";
    }
    EXPECT_TRUE(same(got[0], data) && same(got[1], data));
  }

  // The client is behind a NAT, which gives each of its ports another whenever `mapping` changes.
  void put_client_behind_nat() {
    sim.translate = [this](Packet& packet) {
      if (packet.from.ip == client.first.ip)
        packet.from.port = static_cast<std::uint16_t>(packet.from.port + mapping);
      if (packet.to.ip == client.first.ip)
        packet.to.port = static_cast<std::uint16_t>(packet.to.port - mapping);
    };
  }

  const Data data = pattern(3'000'000);
  std::array<Data, 2> got;
  std::uint16_t mapping = 0;
};

TEST_F(Moves, ATransferGoesOnWhenEitherSidesAddressIsReplaced) {
  for (const bool ipv6 : {false, true}) {
    Host& a = sim.add_host({.ipv6 = ipv6});
    Host& b = sim.add_host({.ipv6 = ipv6});
    for (Host* mover : {&a, &b, &a}) {
      start(a, b);
      sim.set_addresses(*mover, {sim.new_address(*mover)});
      expect_both_arrive(a, b, 20ms);
    }
    EXPECT_EQ(std::pair(a->stats().migrations.value(), b->stats().migrations.value()), std::pair(1UL, 2UL));
    EXPECT_EQ(a->stats().sessions_opened.value(), 1U);
    EXPECT_EQ(a->path(b.peer()).value().mtu, 1500U);
  }
}

TEST_F(Moves, SoDoesItWhenANatForgetsItsMapping) {
  put_client_behind_nat();
  for (int round = 1; round <= 3; ++round) {
    start(client, server);
    mapping += 100;
    expect_both_arrive(client, server, 20ms);
    EXPECT_EQ(server->stats().migrations.value(), static_cast<std::uint64_t>(round));
  }
}

TEST_F(Moves, AResponderLeavesAnAddressThatItStillHasWhenOnlyAnotherGetsThrough) {
  connect();
  start(client, server);
  sim.set_addresses(server, {sim.new_address(server), server.first.ip});
  sim.filter = [&](const Packet& packet) {
    return packet.from.ip != server.first.ip && packet.to.ip != server.first.ip;
  };
  expect_both_arrive(client, server, 2s);
}

TEST_F(Moves, ACopyOfAPacketFromElsewhereRedirectsNothingEvenIfItComesFirst) {
  connect();
  const UdpAddress thief{sim.new_address(client), kDefaultPort};
  std::size_t diverted = 0;
  sim.filter = [&](const Packet& packet) {
    if (packet.to == thief) diverted += packet.bytes.size();
    if (packet.from == client.first) sim.inject({thief, packet.to, packet.bytes});
    return true;
  };
  start(client, server);
  expect_both_arrive(client, server, 1s);
  EXPECT_EQ(server->stats().migrations.value(), 0U);
  EXPECT_GT(diverted, 0U) << "it is challenged";
  EXPECT_LT(diverted, data.size() / 100);
}

TEST_F(Moves, NorDoesAHostThatPassesOnAllThatItGets) {
  connect();
  const UdpAddress relay{sim.new_address(client), kDefaultPort};
  std::size_t copies = 1;
  sim.filter = [&](const Packet& packet) {
    const bool taken = packet.to == relay || (packet.from == client.first && std::exchange(copies, 0) > 0);
    if (taken) sim.inject({relay, packet.from == client.first ? server.first : client.first, packet.bytes});
    return !taken;
  };
  start(client, server);
  expect_both_arrive(client, server, 1s);
  EXPECT_EQ(client->stats().migrations.value() + server->stats().migrations.value(), 0U);
}

TEST_F(Moves, APeerThatDiesAfterAMoveIsKnownByItsBounces) {
  Host& patient = sim.add_host({.endpoint = {.peer_timeout = 1h, .dead_timeout = 1s}});
  start(client, patient);
  sim.set_addresses(client, {sim.new_address(client)});
  expect_both_arrive(client, patient, 1s);
  std::optional<Packet> last;
  sim.filter = [&](const Packet& packet) {
    if (packet.from == patient.first) last = packet;
    return false;
  };
  ASSERT_TRUE(patient->send(client.peer(), kTag, data));
  for (int round = 0; round < 30; ++round) {
    sim.run_for(100ms);
    patient->engine.handle_bounce({last.value().to}, last.value().bytes);
  }
  EXPECT_EQ(next(patient).status, Status::peer_lost);
}

TEST_F(Moves, AWrongKeyCostsNoSessionOnAHostWithSeveralAddresses) {
  const Ip floating = sim.new_address(server);
  sim.set_addresses(server, {server.first.ip, floating});
  ASSERT_TRUE(client->send(Peer({floating.to_v4(), kDefaultPort}), kHello, {}));
  expect_ok(client);
  const auto stays = [&] {
    ASSERT_TRUE(server->send(client.peer_with_key(server.public_key()), kTag, {}));
    EXPECT_EQ(next(server).status, Status::wrong_peer);
    sim.run_for(1s);
    EXPECT_EQ(server->stats().sessions_opened.value() + client->stats().sessions_opened.value(), 2U);
  };
  stays();
  sim.set_addresses(server, {sim.new_address(server)});
  ASSERT_TRUE(server->send(client.peer(), kHello, {}));
  expect_ok(server);
  stays();
}

TEST_F(Moves, AReplayedPacketIsNotEvenChallenged) {
  std::vector<Packet> seen;
  sim.filter = [&](const Packet& packet) { return seen.push_back(packet), true; };
  connect();
  const UdpAddress thief{sim.new_address(client), kDefaultPort};
  for (const Packet& packet : std::exchange(seen, {})) {
    if (packet.to == server.first && packet.type() == wire::PacketType::data)
      sim.inject({thief, packet.to, packet.bytes});
  }
  sim.run_for(1s);
  EXPECT_GT(server->stats().dropped_replayed.value(), 0U);
  EXPECT_EQ(std::ranges::count(seen, thief, &Packet::to), 0);
}

TEST_F(Moves, ASpareSourcePortIsNoMoveWithOrWithoutTheExtension) {
  for (const std::uint64_t features : {wire::kAllFeatures, wire::kAllFeatures & ~wire::kMigration}) {
    Host& other = sim.add_host({.features = features});
    start(other, server);
    std::size_t to_spares = 0;
    sim.filter = [&](const Packet& packet) {
      to_spares += packet.to.port != kDefaultPort ? 1 : 0;
      return packet.from != other.first;
    };
    expect_both_arrive(other, server, 2s);
    EXPECT_GT(other->stats().route_changes.value(), 0U);
    EXPECT_EQ(to_spares + server->stats().migrations.value(), 0U);
    sim.filter = nullptr;
  }
}

TEST_F(Moves, APeerWithoutTheExtensionIsLostAndThenReachedAgain) {
  Host& old = sim.add_host({.features = wire::kAllFeatures & ~wire::kMigration});
  ASSERT_TRUE(client->send(old.peer(), kTag, {}));
  expect_ok(client);
  sim.set_addresses(client, {sim.new_address(client)});
  for (const Status expected : {Status::peer_lost, Status::ok}) {
    ASSERT_TRUE(client->send(old.peer(), kTag, {}));
    EXPECT_EQ(next(client).status, expected);
  }
}

TEST_F(Moves, OneClientHasASessionWithEachOfAServersAddresses) {
  const Ip floating = sim.new_address(server);
  sim.set_addresses(server, {server.first.ip, floating});
  const std::array names{server.peer(), Peer({floating.to_v4(), kDefaultPort})};
  for (int round = 0; round < 3; ++round) {
    std::array<Data, 2> buffers{Data(5000), Data(5000)};
    for (const std::size_t index : {0U, 1U}) {
      const Target target = client->expose(buffers[index], {.peer = names[index], .access = Access::write});
      ASSERT_TRUE(server->receive(kTag, {}));
      ASSERT_TRUE(
          client->send(names[index], kTag, {}, {.immediate = static_cast<std::uint64_t>(target.tag())}));
    }
    const std::array requests{next(server), next(server)};
    for (const Completion& request : requests) {
      EXPECT_EQ(request.peer.address().to_string(), client.address.to_string());
      ASSERT_TRUE(server->write(request.peer, Tag{request.immediate.value()}, std::span(data).first(5000)));
    }
    expect_ok(server, 2);
    expect_ok(client, 4);
    EXPECT_TRUE(same(buffers[0], pattern(5000)) && same(buffers[1], pattern(5000)));
  }
  EXPECT_EQ(server->stats().sessions_opened.value(), 2U);
}

TEST_F(Moves, EachCompletionNamesItsOwnSenderThoughTheirHandlesPassFromOneToTheNext) {
  Host& hub = sim.add_host({.ipv6 = true});
  std::vector<Address> senders;
  for (int count = 0; count < 6; ++count) {
    Host& sender = sim.add_host({.ipv6 = true});
    senders.insert(senders.end(), 2, sender.address);
    ASSERT_TRUE(sender->send(hub.peer(), kTag, {}) && sender->send(hub.peer(), kTag, {}));
    expect_ok(sender, 2);
    sender->close();
    sim.run_for(10ms);
    EXPECT_EQ(hub->peek(kTag).value().peer.address(), sender.address);
    ASSERT_TRUE(hub->receive(kTag, {}) && hub->receive(kTag, {}));
  }
  for (const Address sender : senders) EXPECT_EQ(next(hub).peer.address(), sender);
}

TEST_F(Moves, AHandshakeLeavesAPathThatIsDeadForItsPortInEitherDirection) {
  for (const bool outward : {true, false}) {
    Host& newcomer = sim.add_host();
    const UdpAddress dead = outward ? newcomer.first : server.first;
    sim.filter = [&](const Packet& packet) { return packet.from != dead; };
    ASSERT_TRUE(server->receive(kTag, {}) && newcomer->send(server.peer(), kTag, {}));
    EXPECT_EQ(next(newcomer, 2s).status, Status::ok);
    EXPECT_EQ(next(server).peer.address(), newcomer.address);
  }
}

}  // namespace
}  // namespace tagwire::sim
