// Tests in the simulator how a buffer for many messages is filled, released and cancelled.
#include <deque>

#include "tests/sim/pair.hpp"

namespace tagwire::sim {
namespace {

class ReceiveMany : public Pair {
 protected:
  void send(std::size_t size) { ASSERT_TRUE(client->send(server.peer(), kTag, std::span(data).first(size))); }

  void expect_message(std::uint64_t context, std::uint64_t offset, std::uint64_t length,
                      Status status = Status::ok) {
    const Completion done = next(server);
    EXPECT_EQ(std::tuple(done.kind, done.status, done.context, done.offset, done.length),
              std::tuple(Kind::receive, status, context, offset, length));
  }

  void expect_release(std::uint64_t context, std::uint64_t used, Status status = Status::ok) {
    const Completion done = next(server);
    EXPECT_EQ(std::tuple(done.kind, done.status, done.context, done.length),
              std::tuple(Kind::release, status, context, used));
  }

  const Data data = pattern(kTenMegabytes);
  Data first = Data(1000);
  Data second = Data(1000);
};

TEST_F(ReceiveMany, PacksTightlyUntilOneDoesNotFitWhicheverCameFirst) {
  for (const bool messages_first : {false, true}) {
    const auto post = [&] {
      ASSERT_TRUE(server->receive_many(kTag, first, {.context = 1}) &&
                  server->receive_many(kTag, second, {.context = 2}));
    };
    if (!messages_first) post();
    for (const std::size_t size : {301, 0, 600, 100, 900}) send(size);
    expect_ok(client, 5);
    if (messages_first) post();
    expect_message(1, 0, 301);
    expect_message(1, 301, 0);
    expect_message(1, 301, 600);
    expect_release(1, 901);
    expect_message(2, 0, 100);
    expect_message(2, 100, 900);
    expect_release(2, 1000);
    EXPECT_TRUE(std::equal(data.begin(), data.begin() + 600, first.begin() + 301));
  }
}

TEST_F(ReceiveMany, AMinimumOfFreeSpaceReleasesItEarly) {
  EXPECT_EQ(server->receive_many(kTag, first, {.min_free = 1001}).status(), Status::invalid_argument);
  ASSERT_TRUE(server->receive_many(kTag, first, {.min_free = 400}));
  send(600);
  send(1);
  expect_message(0, 0, 600);
  expect_message(0, 600, 1);
  expect_release(0, 601);
}

TEST_F(ReceiveMany, AMessageLargerThanAnyBufferUsesUpOnlyOne) {
  ASSERT_TRUE(server->receive_many(kTag, first, {.context = 1}) &&
              server->receive_many(kTag, second, {.context = 2}));
  send(5000);
  expect_message(1, 0, 5000, Status::truncated);
  expect_release(1, 1000);
  send(1);
  expect_message(2, 0, 1);
}

TEST_F(ReceiveMany, IsReleasedOnlyAfterItsLastMessageHasLanded) {
  Data buffer(1'000'010);
  ASSERT_TRUE(server->receive_many(kTag, buffer));
  send(1'000'000);
  send(10);
  expect_message(0, 1'000'000, 10);
  expect_message(0, 0, 1'000'000);
  expect_release(0, buffer.size());
}

TEST_F(ReceiveMany, CancellingStopsTheMessagesUnderWayToo) {
  Data buffer(kTenMegabytes + 1);
  const Operation many = server->receive_many(kTag, buffer);
  send(kTenMegabytes);
  run_packets_into(server, 100);
  EXPECT_TRUE(server->cancel(many));
  const Data before = buffer;
  expect_message(0, 0, 0, Status::cancelled);
  expect_release(0, kTenMegabytes, Status::cancelled);
  EXPECT_EQ(next(client).status, Status::aborted);
  expect_no_more();
  EXPECT_TRUE(same(buffer, before));
}

TEST_F(ReceiveMany, AFullCompletionQueueReleasesItAndLosesNoMessage) {
  Host& small = sim.add_host({.endpoint = {.max_operations = 3, .max_peers = 4}});
  for (int count = 0; count < 3; ++count) ASSERT_TRUE(client->send(small.peer(), kTag, {}));
  expect_ok(client, 3);
  ASSERT_TRUE(small->receive_many(kTag, first));
  expect_ok(small, 2);
  EXPECT_EQ(next(small).kind, Kind::release);
  EXPECT_TRUE(small->peek(kTag));
}

TEST_F(ReceiveMany, HoldingEveryBufferDeadlocksNothingAndEachIsAtLeastNinetyPercentUsed) {
  constexpr std::size_t kSize = 1 << 20;
  constexpr std::uint64_t kMessages = 3000;
  std::deque<Data> buffers;
  const auto post = [&] {
    Data& buffer = buffers.emplace_back(kSize);
    ASSERT_TRUE(server->receive_many(kTag, buffer, {.context = buffers.size()}));
  };
  std::uint64_t received = 0;
  std::size_t released = 0;
  server.on_completion = [&](const Completion& done) {
    ASSERT_EQ(done.status, Status::ok);
    if (done.kind == Kind::release) {
      ++released;
      EXPECT_GE(done.length, kSize * 9 / 10);
    } else if (done.kind == Kind::receive) {
      ++received;
      EXPECT_EQ(
          std::memcmp(&buffers.at(done.context - 1)[done.offset], &data[done.immediate.value()], done.length),
          0);
    }
  };
  ASSERT_TRUE(client->send(server.peer(), kHello, {}));
  expect_ok(client);
  for (std::uint64_t number = 0; number < kMessages; ++number) {
    ASSERT_TRUE(client->send(server.peer(), kTag,
                             std::span(data).subspan(number, sim.chance(0.3) ? 64 << 10 : 64),
                             {.immediate = number}));
  }
  while (received < kMessages) {
    post();
    post();
    ASSERT_TRUE(sim.run_until([&] { return released == buffers.size() || received == kMessages; }));
    // Every buffer is held now, and RMA goes on.
    ASSERT_TRUE(client->read(server.peer(), server->expose(first, {.peer = client.peer()}).tag(), second));
    while (next(client).kind != Kind::read) {
    }
  }
  EXPECT_GT(released, 50U);
}

}  // namespace
}  // namespace tagwire::sim
