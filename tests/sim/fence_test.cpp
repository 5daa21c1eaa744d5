// Tests in the simulator that fences order a peer's operations, even under loss and reordering.
#include "tests/sim/pair.hpp"

namespace tagwire::sim {
namespace {

using Fences = Pair;

TEST_F(Fences, OverlappingWritesLandInOrderUnderLossAndReordering) {
  sim.conditions = {.loss = 0.05, .reordering = 0.2};
  const Data old_bytes = pattern(300000, 1);
  const Data new_bytes = pattern(300000, 2);
  for (int round = 0; round < 10; ++round) {
    Data buffer(old_bytes.size());
    const Tag tag = expose(buffer, Access::write).tag();
    ASSERT_TRUE(server->write(client.peer(), tag, old_bytes, {.more = true}));
    ASSERT_TRUE(server->write(client.peer(), tag, std::span(new_bytes).last(100),
                              {.offset = 299900, .more = true, .fence = true}));
    ASSERT_TRUE(server->write(client.peer(), tag, std::span(new_bytes).first(299900)));
    expect_ok(server, 3);
    expect_ok(client);
    EXPECT_TRUE(same(buffer, new_bytes));
  }
}

TEST_F(Fences, AReusableSendOrWriteCarriesWhatTheReadBeforeItFetched) {
  const Data fresh = pattern(512);
  Data relay(fresh.size());
  Data received(fresh.size());
  Data written(fresh.size());
  const Key source = server->open_region(fresh).key();
  const Key sink = server->open_region(written, {.access = Access::write}).key();
  ASSERT_TRUE(server->receive(kTag, received) && client->read(server.peer(), source, relay));
  ASSERT_TRUE(client->send(server.peer(), kTag, relay, {.level = Level::reusable, .fence = true}));
  ASSERT_TRUE(client->write(server.peer(), sink, relay, {.level = Level::reusable}));
  EXPECT_EQ(next(client).kind, Kind::read);
  expect_ok(client, 2);
  EXPECT_TRUE(server.completions.empty()) << "they complete as soon as they are copied";
  std::ranges::fill(relay, std::byte{0});
  sim.run_for(10ms);
  EXPECT_TRUE(same(received, fresh) && same(written, fresh));
}

TEST_F(Fences, HoldOnlyTheirOwnPeersOperationsAndEndWithCancelOrTheSession) {
  Host& other = sim.add_host();
  ASSERT_TRUE(client->send(server.peer(), Tag{1}, {}, {.level = Level::visible}));
  const Operation fence = client->send(server.peer(), Tag{2}, {}, {.fence = true});
  ASSERT_TRUE(client->send(server.peer(), Tag{3}, {}) &&
              client->send(server.peer(), Tag{4}, {}, {.fence = true}));
  ASSERT_TRUE(client->send(other.peer(), Tag{5}, {}, {.fence = true}));
  EXPECT_EQ(next(client).tag, Tag{5});
  sim.run_for(1s);
  EXPECT_FALSE(server->peek(Tag{2}) || server->peek(Tag{3}));

  EXPECT_TRUE(client->cancel(fence));
  EXPECT_EQ(next(client).effect, Effect::none);
  EXPECT_EQ(next(client).tag, Tag{3});

  Simulator::kill(server);
  EXPECT_EQ(next(client).effect, Effect::possible);
  const Completion held_back = next(client);
  EXPECT_EQ(std::pair(held_back.status, held_back.effect), std::pair(Status::peer_lost, Effect::none));
}

}  // namespace
}  // namespace tagwire::sim
