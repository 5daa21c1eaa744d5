// Tests rekeying, key roll-over, allow-lists and handshake floods in the simulator.
#include <set>

#include "tests/sim/pair.hpp"

namespace tagwire::sim {
namespace {

class Keys : public Pair {
 protected:
  Status outcome(Host& from, Host& to) {
    return from->send(to.peer(), kTag, {}) ? next(from).status : Status::try_again;
  }
};

// The payload is zeros, so its ciphertext is the key stream, which repeats only if key and nonce do.
TEST_F(Keys, NoKeyAndNoncePairRepeatsAcrossRekeysAndRestarts) {
  Host& a = sim.add_host({.packets_per_key = 20});
  Host& b = sim.add_host({.packets_per_key = 20});
  std::set<Data> streams;
  std::set<std::uint64_t> epochs;
  sim.filter = [&](const Packet& packet) {
    if (packet.type() != wire::PacketType::data || packet.bytes.size() < 1400) return true;
    EXPECT_TRUE(streams.emplace(packet.bytes.begin() + 1008, packet.bytes.begin() + 1024).second);
    epochs.insert(wire::read_header(packet.bytes).value().number >> crypto::KeyChain::kEpochShift);
    return true;
  };
  const Data zeros(1'000'000);
  for (int run = 0; run < 3; ++run) {
    std::array<Data, 2> got{pattern(zeros.size()), pattern(zeros.size())};
    ASSERT_TRUE(a->receive(kTag, got[0]) && b->receive(kTag, got[1]));
    ASSERT_TRUE(a->send(b.peer(), kTag, zeros) && b->send(a.peer(), kTag, zeros));
    expect_ok(a, 2);
    expect_ok(b, 2);
    EXPECT_TRUE(same(got[0], zeros) && same(got[1], zeros));
    for (Host* host : {&a, &b}) {
      EXPECT_EQ((*host)->stats().dropped_unauthentic.value(), 0U);
      EXPECT_EQ((*host)->stats().packets_lost.value(), 0U);
      sim.restart(*host);
    }
  }
  EXPECT_GT(epochs.size(), 30U);
}

TEST_F(Keys, EveryStageOfARollOverReachesItsNeighbours) {
  Host& added = sim.add_host({.cluster_key = 1, .second_key = 2});
  Host& swapped = sim.add_host({.cluster_key = 2, .second_key = 1});
  Host& finished = sim.add_host({.cluster_key = 2});
  EXPECT_EQ(outcome(client, swapped), Status::ok);
  EXPECT_EQ(outcome(swapped, server), Status::ok);
  EXPECT_EQ(outcome(added, finished), Status::ok);
  EXPECT_EQ(outcome(finished, swapped), Status::ok);
  EXPECT_EQ(outcome(finished, server), Status::wrong_key);
  EXPECT_EQ(outcome(added, sim.add_host({.cluster_key = 3})), Status::wrong_key);
}

TEST_F(Keys, AnAllowListAdmitsOnlyItsKeysInEitherRole) {
  const auto list = std::make_shared<transport::AllowList>();
  list->add(client.public_key());
  Host& picky = sim.add_host({.allowed = list});
  EXPECT_EQ(outcome(server, picky), Status::not_allowed);
  EXPECT_EQ(outcome(picky, server), Status::not_allowed);
  EXPECT_EQ(picky->stats().sessions_opened.value() + server->stats().sessions_opened.value(), 0U);
  EXPECT_EQ(outcome(client, picky), Status::ok);
  EXPECT_EQ(picky->public_key(client.peer()), client.public_key());
  EXPECT_EQ(outcome(picky, picky), Status::ok);
}

TEST_F(Keys, NoSecurityTakesBothSidesAndStillCatchesCorruption) {
  Host& a = sim.add_host({.security = Security::none});
  Host& b = sim.add_host({.security = Security::none});
  EXPECT_EQ(outcome(a, server), Status::wrong_security);
  EXPECT_EQ(outcome(client, a), Status::wrong_security);

  sim.conditions.corruption = 0.1;
  const Data data = pattern(1'000'000);
  Data got(data.size());
  ASSERT_TRUE(b->receive(kTag, got) && a->send(b.peer(), kTag, data));
  expect_ok(b);
  EXPECT_TRUE(same(got, data));
  EXPECT_GT(b->stats().dropped_unauthentic.value(), 30U);
}

// The flood replays a real first packet from many addresses, which is the dearest kind to answer.
TEST_F(Keys, AFloodOfFirstPacketsGetsCookiesWhilePeersAreServedAndNewOnesJoin) {
  hold_packets_from(client);
  ASSERT_TRUE(client->send(server.peer(), kTag, {}));
  sim.run_for(1us);
  Packet first = held.at(0);
  release_held();
  expect_ok(client);

  std::map<wire::PacketType, std::size_t> answers;
  sim.filter = [&](const Packet& packet) { return ++answers[packet.type()], true; };
  Host& newcomer = sim.add_host();
  for (std::uint32_t step = 0; step < 20000; ++step, sim.run_for(10us)) {
    first.from.ip = Ip::v4(step + 1);
    sim.inject(first);
    if (step == 5000) {
      ASSERT_TRUE(client->send(server.peer(), kTag, {}) && newcomer->send(server.peer(), kTag, {}));
    }
  }
  EXPECT_EQ(next(client, 0s).status, Status::ok);
  EXPECT_EQ(next(newcomer, 0s).status, Status::ok);
  EXPECT_LT(answers[wire::PacketType::respond], 120U) << "the first burst, and 1/20 of 200 ms";
  EXPECT_GT(answers[wire::PacketType::reject], 19000U);
}

TEST_F(Keys, TheRefusalOfOneOfTwoKeysDoesNotShortenTheWait) {
  Host& added = sim.add_host({.cluster_key = 2, .second_key = 1});
  sim.filter = [this, start = sim.now()](const Packet&) {
    return sim.now() < start + 1ms || sim.now() > start + 2s;
  };
  EXPECT_EQ(outcome(added, server), Status::ok);
}

}  // namespace
}  // namespace tagwire::sim
