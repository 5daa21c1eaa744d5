// What a quiet peer costs, and how its session ends.
#include <malloc.h>

#include <fstream>

#include "tests/sim/pair.hpp"

namespace tagwire::sim {
namespace {

using Idle = Pair;

TEST_F(Idle, AQuietSessionSendsNothingAndThenEndsUnnoticed) {
  const Peer sender = connect();
  const std::uint64_t sent = client->stats().packets_sent.value();
  sim.run_for(119s);
  EXPECT_EQ(client->stats().packets_sent.value(), sent);
  sim.run_for(2s);
  for (Host* host : {&server, &client}) {
    base::Depths depths;
    (*host)->engine.measure(depths);
    EXPECT_EQ(depths.sessions, 0U);
  }

  ASSERT_TRUE(server->send(sender, kTag, {}));
  expect_ok(server);
  EXPECT_EQ(server->stats().sessions_opened.value(), 2U);
}

TEST_F(Idle, AnArmedTargetKeepsItsSession) {
  Data buffer(8);
  const Tag tag = expose(buffer, Access::read).tag();
  sim.run_for(600s);
  ASSERT_TRUE(server->read(client.peer(), tag, buffer));
  expect_ok(client);
  EXPECT_EQ(server->stats().sessions_opened.value(), 1U);
}

TEST_F(Idle, WorkThatCrossesAnEvictionGoesOnInANewSessionExactlyOnce) {
  Host& hasty = sim.add_host({.endpoint = {.max_operations = 64, .max_peers = 4, .idle_timeout = 5s}});
  ASSERT_TRUE(hasty->receive(kHello, {}) && client->send(hasty.peer(), kHello, {}));
  expect_ok(client);
  expect_ok(hasty);
  ASSERT_TRUE(sim.run_until([&] { return hasty->stats().sessions_evicted.value() == 1; }));

  Data data = pattern(100000);
  const Target target = client->expose(data, {.peer = hasty.peer()});
  ASSERT_TRUE(client->send(hasty.peer(), kTag, std::span(data).first(3000), {.immediate = 1}));
  ASSERT_TRUE(client->send(hasty.peer(), kTag, data, {.immediate = 2}));
  ASSERT_TRUE(client->send(hasty.peer(), kTag, {}, {.fence = true, .immediate = 3}));
  Data got(data.size());
  for (const std::uint64_t number : {1, 2, 3}) {
    ASSERT_TRUE(hasty->receive(kTag, got));
    EXPECT_EQ(next(hasty).immediate, number);
  }
  EXPECT_TRUE(same(got, data));
  ASSERT_TRUE(hasty->read(client.peer(), target.tag(), got));
  expect_ok(hasty);
  expect_ok(client, 4);
  EXPECT_FALSE(hasty->peek(kTag));
  EXPECT_EQ(client->stats().sessions_opened.value(), 2U);
}

TEST_F(Idle, WorkThatCrossesAnEvictionDoesNotPassToASuccessor) {
  connect();
  const auto evicted = [](Host& host) { return host->stats().sessions_evicted.value() == 1; };
  ASSERT_TRUE(sim.run_until([&] { return evicted(client) || evicted(server); }, 200s));
  Host& gone = evicted(client) ? client : server;
  Host& owner = evicted(client) ? server : client;
  Data buffer(8);
  ASSERT_TRUE(owner->expose(buffer, {.peer = gone.peer()}) && owner->send(gone.peer(), kTag, {}));
  sim.restart(gone);
  EXPECT_EQ(next(owner).status, Status::peer_restarted);
  EXPECT_EQ(next(owner).status, Status::peer_restarted);
  EXPECT_FALSE(gone->peek(kTag));
}

TEST_F(Idle, QuietPeersGiveTheirCreditBack) {
  const Data data = pattern(60000);
  Data got(data.size());
  const auto messages_taken_unasked = [&](Host& host) {
    for (int count = 0; count < 100; ++count) EXPECT_TRUE(host->send(server.peer(), kTag, data));
    sim.run_for(50ms);
    const std::size_t taken = host.completions.size();
    for (int count = 0; count < 100; ++count) EXPECT_TRUE(server->receive(kTag, got));
    expect_ok(server, 100);
    expect_ok(host, 100);
    return taken;
  };
  const std::size_t first = messages_taken_unasked(client);
  for (int count = 0; count < 6; ++count) messages_taken_unasked(sim.add_host());
  EXPECT_LT(messages_taken_unasked(sim.add_host()), first / 2);
  sim.run_for(5s);
  EXPECT_GT(messages_taken_unasked(sim.add_host()), first / 2);
}

std::size_t resident_bytes() {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * 4096;
}

// The peers go away without a word, so that only the server's memory is left to count.
TEST_F(Idle, TenThousandPeersTakeAtMostFourKiBEach) {
#ifdef TAGWIRE_SANITIZED
  GTEST_SKIP() << "the sanitizer's own memory would be counted; the release build runs this";
#endif
  constexpr std::size_t kPeers = 10000;
  Host& hub = sim.add_host({.endpoint = {.idle_timeout = 1h}});
  const std::vector<Host*> peers = sim.add_dead_hosts(kPeers);
  const auto visit = [&](Host& host) {
    sim.restart(host);
    ASSERT_TRUE(hub->receive(kTag, {}) && host->send(hub.peer(), kTag, {}));
    expect_ok(hub);
    sim.run_for(6ms);
    Simulator::kill(host);
  };
  visit(client);
  malloc_trim(0);
  const std::size_t before = resident_bytes();
  for (Host* host : peers) visit(*host);
  const std::size_t each = (resident_bytes() - before) / kPeers;
  std::cout << each << " bytes for each peer\n";
  EXPECT_LE(each, 4096U);
  EXPECT_GT(each, sizeof(transport::Session));
  EXPECT_TRUE(
      std::ranges::all_of(peers, [&](Host* host) { return hub->public_key(host->peer()).has_value(); }));
}

}  // namespace
}  // namespace tagwire::sim
