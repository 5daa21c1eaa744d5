// Addresses that name a key, and allow-lists that bind keys to addresses, against a member that steals one.
#include "tests/sim/pair.hpp"

namespace tagwire::sim {
namespace {

using pmd_glue::Prefix;

class KnownKeys : public Pair {
 protected:
  void steal(const Host& victim) { sim.set_addresses(thief, {victim.first.ip}); }
  Status outcome(Host& from, const Peer& to) {
    return from->send(to, kTag, {}) ? next(from).status : Status::try_again;
  }
  Host& add_picky(std::initializer_list<std::pair<const Host*, std::vector<Prefix>>> lines) {
    const auto list = std::make_shared<transport::AllowList>();
    for (const auto& [host, networks] : lines) list->add(host->public_key(), networks);
    return sim.add_host({.allowed = list});
  }

  Host& thief = sim.add_host();
  const Peer known = server.peer_with_key(server.public_key());
  Data secret = pattern(5000);
};

TEST_F(KnownKeys, TheRightHostIsServedAndCompletionsNameItAsTheCallerDid) {
  Data got(secret.size());
  const Target target = client->expose(secret, {.peer = known});
  ASSERT_TRUE(client->receive(kTag, {}, {.peer = known}) && client->send(known, kHello, {}));
  ASSERT_TRUE(server->read(client.peer(), target.tag(), got) && server->send(client.peer(), kTag, {}));
  for (int count = 0; count < 3; ++count) {
    const Completion done = next(client);
    EXPECT_EQ(std::pair(done.status, done.peer.address()), std::pair(Status::ok, known.address()));
  }
  EXPECT_TRUE(same(got, secret));
  EXPECT_EQ(outcome(client, server.peer()), Status::ok);
  EXPECT_EQ(client->stats().sessions_opened.value(), 1U) << "both names share it";
  EXPECT_EQ(client->public_key(known), server.public_key());
}

TEST_F(KnownKeys, AThiefOfTheAddressGetsNoByteAndGivesNoneWhoeverConnectsFirst) {
  steal(server);
  for (const bool connected : {false, true}) {
    SCOPED_TRACE(connected);
    Data loot(secret.size());
    Data inbox(secret.size());
    ASSERT_TRUE(thief->receive(kTag, loot) && thief->read(client.peer(), Tag{9}, loot, {.wait = true}));
    ASSERT_TRUE(thief->send(client.peer(), kTag, secret));
    if (connected) sim.run_for(1ms);
    ASSERT_TRUE(client->expose(secret, {.peer = known, .tag = Tag{9}}) && client->send(known, kTag, secret) &&
                client->receive(kTag, inbox, {.peer = known}));
    for (int count = 0; count < 3; ++count) {
      const Completion done = next(client);
      EXPECT_EQ(std::tuple(done.status, done.effect, done.peer.address()),
                std::tuple(Status::wrong_peer, Effect::none, known.address()));
    }
    sim.run_for(20s);
    EXPECT_FALSE(client->peek(kTag, {.peer = known}) || client->public_key(known));
    EXPECT_TRUE(same(loot, Data(loot.size())) && same(inbox, Data(inbox.size())));
    sim.restart(thief);
  }
}

TEST_F(KnownKeys, TheRightHostIsReachedOnceItHasItsAddressBackAndTheThiefsMessageIsPassedOver) {
  steal(server);
  ASSERT_TRUE(thief->send(client.peer(), kTag, {}, {.immediate = 1}));
  expect_ok(thief);
  sim.set_addresses(server, {server.first.ip});
  EXPECT_EQ(outcome(client, known), Status::wrong_peer);
  sim.run_for(10ms);
  EXPECT_EQ(outcome(client, known), Status::ok);
  ASSERT_TRUE(server->send(client.peer(), kTag, {}, {.immediate = 2}));
  expect_ok(server);
  server->close();
  sim.run_for(10ms);
  ASSERT_TRUE(client->receive(kTag, {}, {.peer = known}));
  EXPECT_EQ(next(client).immediate, 2U);
}

TEST_F(KnownKeys, AnAddressOnAnAllowListIsReservedForItsKey) {
  Host& picky = add_picky(
      {{&server, {Prefix(server.first.ip, 32)}}, {&thief, {}}, {&client, {Prefix(client.first.ip, 8)}}});
  for (Host* host : {&server, &thief, &client}) EXPECT_EQ(outcome(*host, picky.peer()), Status::ok);
  sim.run_for(1s);
  for (Host* host : {&thief, &client}) {
    sim.restart(picky);
    sim.set_addresses(*host, {server.first.ip});
    sim.restart(*host);
    EXPECT_EQ(outcome(*host, picky.peer()), Status::not_allowed);
    ASSERT_TRUE(picky->expose(secret, {.peer = server.peer()}));
    EXPECT_EQ(next(picky).status, Status::not_allowed);
    EXPECT_EQ(picky->stats().sessions_opened.value(), 0U);
  }
}

TEST_F(KnownKeys, ABoundKeyCanNeitherConnectFromElsewhereNorMoveThere) {
  const Ip second = sim.new_address(client);
  Host& picky = add_picky({{&client, {Prefix(client.first.ip, 32), Prefix(second, 32)}}});
  EXPECT_EQ(outcome(client, picky.peer()), Status::ok);
  sim.set_addresses(client, {second});
  EXPECT_EQ(outcome(client, picky.peer()), Status::ok);
  sim.set_addresses(client, {sim.new_address(client)});
  EXPECT_EQ(outcome(client, picky.peer()), Status::peer_lost);
  EXPECT_EQ(outcome(client, picky.peer()), Status::not_allowed);
  EXPECT_EQ(picky->stats().migrations.value(), 1U);
}

TEST_F(KnownKeys, APeerThatHasMovedLosesItsNameWhenThatIsReservedForAnother) {
  connect();
  sim.set_addresses(client, {sim.new_address(client)});
  ASSERT_EQ(outcome(client, server.peer()), Status::ok);
  ASSERT_TRUE(server->expose(secret, {.peer = client.peer()}));
  const auto list = std::make_shared<transport::AllowList>();
  list->add(client.public_key(), {});
  list->add(thief.public_key(), std::array{Prefix(client.first.ip, 32)});
  Simulator::reload(server, 1, 0, list);
  EXPECT_EQ(next(server).status, Status::not_allowed);
}

}  // namespace
}  // namespace tagwire::sim
