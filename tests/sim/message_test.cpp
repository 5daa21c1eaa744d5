// Tests sends and receives in the simulator: sizes, matching, levels, credit and cancelling.
#include <numeric>

#include "tests/sim/pair.hpp"

namespace tagwire::sim {
namespace {

using Messages = Pair;
using Cancel = Pair;

TEST_F(Messages, EverySizeAroundEachSegmentBoundaryArrives) {
  connect();
  for (const std::size_t boundary : {0, 1420, 2840, 4260, 65536}) {
    for (std::size_t size = boundary - std::min<std::size_t>(boundary, 90); size < boundary + 30; ++size) {
      Data data = pattern(size, size);
      std::array<Data, 3> got{Data(size), Data(size), Data(size)};
      ASSERT_TRUE(client->receive(kTag, got[0]) && server->send(client.peer(), kTag, data));
      ASSERT_TRUE(server->write(client.peer(), expose(got[1], Access::write).tag(), data));
      ASSERT_TRUE(server->read(client.peer(), expose(data, Access::read).tag(), got[2]));
      expect_ok(server, 3);
      expect_ok(client, 3);
      for (const Data& copy : got) ASSERT_TRUE(same(copy, data)) << size;
    }
  }
}

TEST_F(Messages, MatchInTheOrderSentWhateverTheirSize) {
  sim.conditions = {.loss = 0.1, .reordering = 0.3};
  std::vector<Data> sent(60);
  for (std::size_t index = 0; index < 60; ++index)
    sent[index] = pattern(index % 3 == 0 ? 100000 : index * 50, index);
  for (const Data& data : sent) ASSERT_TRUE(client->send(server.peer(), kTag, data));
  std::vector<Data> got(sent.size());
  for (std::size_t index = 0; index < sent.size(); ++index) {
    got[index].resize(sent[index].size());
    ASSERT_TRUE(server->receive(kTag, got[index], {.ignore = index % 2}));
    sim.run_for(50us);
  }
  expect_ok(server, 60);
  for (std::size_t index = 0; index < sent.size(); ++index)
    EXPECT_TRUE(same(got[index], sent[index])) << index;
}

TEST_F(Messages, ABurstsPacketsHaveOneSizeOnALinkThatJoinsThem) {
  const auto share_of_full_packets = [&](Host& sender) {
    EXPECT_TRUE(server->receive(kHello, {}) && sender->send(server.peer(), kHello, {}));
    expect_ok(sender);
    expect_ok(server);
    sim.run_for(10ms);
    std::vector<std::size_t> sizes;
    sim.filter = [&](const Packet& packet) {
      if (packet.from == sender.first) sizes.push_back(packet.bytes.size());
      return true;
    };
    std::vector<Data> sent;
    std::vector<Data> got;
    for (std::size_t index = 0; index < 1000; ++index) {
      const std::size_t size = 50 + (index % 23);
      EXPECT_TRUE(server->receive(kTag, got.emplace_back(size)));
      EXPECT_TRUE(sender->send(server.peer(), kTag, sent.emplace_back(pattern(size, index))));
    }
    expect_ok(server, 1000);
    sim.filter = nullptr;
    EXPECT_EQ(got, sent);
    return static_cast<double>(std::ranges::count(sizes, 1472)) / static_cast<double>(sizes.size());
  };
  EXPECT_GT(share_of_full_packets(sim.add_host({.joins = true})), 0.8);
  EXPECT_LT(share_of_full_packets(client), 0.2) << "elsewhere padding is a waste";
}

TEST_F(Messages, ABurstFindsItsReceivesAndTargetsInCrowdedTables) {
  constexpr std::uint64_t kCount = 5000;
  Host& crowded = sim.add_host({.endpoint = {.max_operations = 4 * kCount}});
  std::vector<Data> buffers(3 * kCount, Data(8));
  for (std::uint64_t index = 0; index < kCount; ++index) {
    ASSERT_TRUE(crowded->receive(Tag{index << 1}, buffers[3 * index], {.ignore = index % 2}));
    ASSERT_TRUE(crowded->expose(buffers[(3 * index) + 1],
                                {.peer = kAnyPeer, .access = Access::write, .tag = Tag{index}}));
    ASSERT_TRUE(crowded->open_region(buffers[(3 * index) + 2],
                                     {.peer = kAnyPeer, .access = Access::write, .key = Key{index}}));
  }
  const Data data = pattern(8);
  for (std::uint64_t index = 0; index < kCount; index += 25) {
    ASSERT_TRUE(client->send(crowded.peer(), Tag{index << 1}, data) &&
                client->write(crowded.peer(), Tag{index}, data) &&
                client->write(crowded.peer(), Key{index}, data));
  }
  expect_ok(client, 3 * kCount / 25);
  for (std::size_t index = 0; index < buffers.size(); ++index)
    ASSERT_EQ(buffers[index] == data, index / 3 % 25 == 0) << index;
}

TEST_F(Messages, UntaggedAndDirectedReceivesTakeOnlyTheirOwn) {
  Host& other = sim.add_host();
  ASSERT_TRUE(server->receive(Buffers(), {.context = 1}));
  ASSERT_TRUE(server->receive(Tag{0}, {}, {.peer = other.peer(), .context = 2}));
  ASSERT_TRUE(server->receive(Tag{0}, {}, {.context = 3}));
  const auto taken_by = [&](Host& host, std::optional<Tag> tag) {
    return (tag ? host->send(server.peer(), *tag, {}) : host->send(server.peer(), {})) ? next(server).context
                                                                                       : 0;
  };
  EXPECT_EQ(taken_by(client, Tag{0}), 3U);
  EXPECT_EQ(taken_by(other, Tag{0}), 2U);
  EXPECT_EQ(taken_by(client, std::nullopt), 1U);
}

TEST_F(Messages, ALongOneIsTruncatedAndSaysSo) {
  for (const std::size_t size : {200, 20000, 200000}) {
    const Data data = pattern(size);
    Data buffer(150);
    ASSERT_TRUE(server->receive(kTag, std::span(buffer).first(100)) &&
                client->send(server.peer(), kTag, data));
    const Completion done = next(server);
    EXPECT_EQ(std::pair(done.status, done.length), std::pair(Status::truncated, size));
    Data expected = pattern(100);
    expected.resize(150);
    EXPECT_TRUE(same(buffer, expected));
    expect_ok(client);
  }
}

TEST_F(Messages, EachLevelCompletesWhenItsPromiseHolds) {
  connect();
  Data data = pattern(64);
  for (const Level level : {Level::visible, Level::received, Level::reusable}) {
    ASSERT_TRUE(client->send(server.peer(), kTag, data,
                             {.level = level, .context = static_cast<std::uint64_t>(level)}));
  }
  server.frozen = true;
  EXPECT_EQ(next(client, 0s).context, static_cast<std::uint64_t>(Level::reusable));
  EXPECT_THROW(next(client, 1s), std::runtime_error);
  server.frozen = false;
  EXPECT_EQ(next(client).context, static_cast<std::uint64_t>(Level::received));
  EXPECT_THROW(next(client), std::runtime_error);
  ASSERT_TRUE(server->receive(kTag, data));
  EXPECT_EQ(next(client).context, static_cast<std::uint64_t>(Level::visible));
}

TEST_F(Messages, ASendBehindALostHeadIsNotYetReceived) {
  connect();
  const Data first = pattern(1400);
  const Data second = pattern(500);
  sim.filter = [](const Packet& packet) { return packet.bytes.size() < 1400; };
  ASSERT_TRUE(client->send(server.peer(), kTag, first) && client->send(server.peer(), kTag, second));
  EXPECT_THROW(next(client, 100us), std::runtime_error);
  EXPECT_EQ(server->stats().data_packets_received.value(), 2U) << "the greeting and the second";
  sim.filter = nullptr;
  expect_ok(client, 2);
}

// The close acknowledges the first copy, which the sender has given up for a probe by then.
TEST_F(Messages, AShortOneThatArrivedSucceedsThoughItsReceiverClosesDuringAProbe) {
  connect();
  sim.run_for(10ms);
  const Data data = pattern(64);
  bool first = true;
  sim.filter = [&](const Packet&) { return std::exchange(first, false); };
  ASSERT_TRUE(client->send(server.peer(), kTag, data));
  sim.run_for(1ms);
  ASSERT_TRUE(server->peek(kTag));
  ASSERT_TRUE(client->send(server.peer(), kTag, data));
  sim.filter = [&](const Packet& packet) { return packet.from == server.first; };
  server->close();
  EXPECT_EQ(next(client).status, Status::ok);
  EXPECT_EQ(next(client).status, Status::peer_closed) << "the second never arrived";
}

TEST_F(Messages, PeekClaimAndDiscard) {
  const Data small = pattern(10);
  const Data large = pattern(200000);
  ASSERT_TRUE(client->send(server.peer(), kTag, large, {.immediate = 4}) &&
              client->send(server.peer(), kTag, large) && client->send(server.peer(), kTag, small));
  expect_ok(client);
  EXPECT_FALSE(server->peek(Tag{8}));
  const Message peeked = server->peek(kTag).value_or(Message{});
  EXPECT_EQ(std::pair(peeked.length, peeked.immediate),
            std::pair(large.size(), std::optional<std::uint64_t>(4)));
  EXPECT_FALSE(server->discard(peeked));

  const Message first = server->claim(kTag).value_or(Message{});
  const Message second = server->claim(Tag{0}, {.ignore = 0xff}).value_or(Message{});
  Data buffer(large.size());
  ASSERT_TRUE(server->receive(kTag, buffer));
  EXPECT_EQ(next(server).length, small.size());
  EXPECT_TRUE(server->discard(second));
  EXPECT_EQ(next(client).status, Status::declined);
  ASSERT_TRUE(server->receive(first, buffer));
  expect_ok(server);
  EXPECT_TRUE(same(buffer, large));
  EXPECT_EQ(server->receive(first, buffer).status(), Status::invalid_argument);
}

TEST_F(Messages, AWholeOneOutlivesItsSenderAndAClaimedHeaderFails) {
  const Data small = pattern(10);
  const Data large = pattern(200000);
  ASSERT_TRUE(client->send(server.peer(), Tag{1}, large) && client->send(server.peer(), Tag{2}, large) &&
              client->send(server.peer(), Tag{3}, small));
  expect_ok(client);
  const Message claimed = server->claim(Tag{1}).value_or(Message{});
  Simulator::kill(client);
  sim.run_for(11s);
  Data buffer(10);
  ASSERT_TRUE(server->receive(claimed, buffer));
  EXPECT_EQ(next(server).status, Status::peer_lost);
  EXPECT_FALSE(server->peek(Tag{2}));
  ASSERT_TRUE(server->receive(Tag{3}, buffer));
  expect_ok(server);
  EXPECT_TRUE(same(buffer, small));
}

TEST_F(Messages, QueuedOnesShareAPacket) {
  connect();
  const Data data = pattern(64);
  const std::uint64_t before = client->stats().packets_sent.value();
  for (int count = 0; count < 16; ++count) ASSERT_TRUE(client->send(server.peer(), kTag, data));
  expect_ok(client, 16);
  EXPECT_EQ(client->stats().packets_sent.value() - before, 1U);
}

TEST_F(Messages, ASmallOneOvertakesALongTransfer) {
  connect();
  const Data data = pattern(kTenMegabytes);
  Data buffer(data.size());
  ASSERT_TRUE(server->write(client.peer(), expose(buffer, Access::write).tag(), data));
  run_packets_into(client, 500);
  ASSERT_TRUE(server->send(client.peer(), kTag, {}));
  EXPECT_EQ(next(server).kind, Kind::send);
  expect_ok(server);
}

TEST_F(Messages, AFloodWithNoReceiverIsHeldBackWhileOthersGoOn) {
  Host& flooder = sim.add_host({.endpoint = {.max_operations = 20000, .max_peers = 4}});
  const Data data = pattern(1000);
  std::size_t accepted = 0;
  for (int round = 0; round < 30; ++round, sim.run_for(20ms)) {
    while (flooder->send(server.peer(), kTag, data)) ++accepted;
  }
  EXPECT_EQ(flooder->send(server.peer(), kTag, data).status(), Status::try_again);
  EXPECT_EQ(accepted - flooder.completions.size(), ops::Limits::kMaxRequests);
  EXPECT_LE(flooder.completions.size() * ops::charge_for(data.size()),
            HostOptions().endpoint.unexpected_bytes * 2 / 3);

  ASSERT_TRUE(client->send(server.peer(), Tag{8}, data));
  expect_ok(client);
  Data buffer(data.size());
  ASSERT_TRUE(flooder->write(
      server.peer(), server->expose(buffer, {.peer = kAnyPeer, .access = Access::write}).tag(), data));
  expect_ok(server);
  for (std::size_t count = 0; count < accepted; ++count) {
    ASSERT_TRUE(server->receive(kTag, buffer));
    ASSERT_EQ(next(server).status, Status::ok);
  }
}

// Some of these are beyond the credit, so they come as headers and are pulled.
TEST_F(Messages, AShortUnexpectedOneTakesNoBlockHoweverItCame) {
  Host& roomy = sim.add_host({.endpoint = {}});
  ASSERT_TRUE(roomy->receive(kHello, {}) && client->send(roomy.peer(), kHello, {}));
  expect_ok(client);
  expect_ok(roomy);
  std::vector<std::uint64_t> numbers(2000);
  std::iota(numbers.begin(), numbers.end(), 1);
  for (const std::uint64_t& number : numbers) {
    ASSERT_TRUE(client->send(roomy.peer(), Tag{number % 2}, std::as_bytes(std::span(&number, 1)),
                             {.immediate = number}));
  }
  const auto bytes_held = [&] {
    base::Depths depths;
    roomy->engine.measure(depths);
    return depths.unexpected_bytes;
  };
  std::uint64_t most = 0;
  EXPECT_TRUE(sim.run_until([&] {
    // A search that finds nothing indexes the messages, among them those that are still to be pulled.
    EXPECT_FALSE(roomy->peek(kTag));
    most = std::max(most, bytes_held());
    return client.completions.size() == numbers.size();
  }));
  ASSERT_GT(client->stats().credit_stalls.value(), 0U);
  EXPECT_EQ(most, numbers.size() * ops::WholeMessage::kShort);

  std::ranges::sort(numbers, {}, [](std::uint64_t number) { return std::pair(number % 2, number); });
  for (const std::uint64_t number : numbers) {
    std::uint64_t got = 0;
    ASSERT_TRUE(roomy->receive(Tag{number % 2}, std::as_writable_bytes(std::span(&got, 1))));
    ASSERT_EQ(next(roomy).immediate, number);
    ASSERT_EQ(got, number);
  }
  EXPECT_EQ(bytes_held(), 0U);
}

// At the edge of its credit the sender goes header-only, and those are pulled as the receiver makes room.
TEST_F(Messages, AFloodThatStaysAFullBudgetAheadOfItsReceiverIsNeverRefused) {
  Host& slow = sim.add_host({.endpoint = {}});
  Host& flooder = sim.add_host({.endpoint = {}});
  constexpr std::size_t kBurst = 32;  // one packet
  const auto burst = [&] {
    for (std::size_t count = 0; count < kBurst; ++count) EXPECT_TRUE(flooder->send(slow.peer(), kTag, {}));
    sim.run_for(1ms);
    const auto done = std::exchange(flooder.completions, {});
    EXPECT_EQ(std::ranges::count(done, Status::ok, &Completion::status), done.size());
    return done.size();
  };
  for (int round = 0; round < 20; ++round) burst();
  while (burst() == kBurst) continue;
  for (int round = 0; round < 2000 && !HasFailure(); ++round) {
    for (std::size_t count = 0; count < kBurst; ++count) ASSERT_TRUE(slow->receive(kTag, {}));
    burst();
  }
  EXPECT_GT(flooder->stats().credit_stalls.value(), 2 * ops::Limits::kMaxRequests);
}

TEST_F(Messages, AFullQueueSaysTryAgainUntilACompletionIsReaped) {
  Host& host = sim.add_host({.endpoint = {.max_operations = 2}});
  const Operation first = host->receive(kTag, {});
  ASSERT_TRUE(first && host->receive(kTag, {}) && host->cancel(first));
  EXPECT_EQ(host->send(server.peer(), kTag, {}).status(), Status::try_again);
  next(host);
  EXPECT_TRUE(host->receive(kTag, {}));
  EXPECT_FALSE(host->cancel(first)) << "a stale handle must not reach the slot's new operation";
}

TEST_F(Cancel, RacingAnArrivalGivesOneCompletionAndLosesNoMessage) {
  connect();
  std::map<Status, int> outcomes;
  for (Duration delay = 0us; delay < 30us; delay += 500ns) {
    const Data data = pattern(20000, delay.count());
    Data buffer(data.size());
    const Operation receive = server->receive(kTag, buffer);
    ASSERT_TRUE(client->send(server.peer(), kTag, data));
    sim.run_for(delay);
    const bool stopped = server->cancel(receive);
    expect_ok(client);
    const Status status = next(server).status;
    ++outcomes[status];
    EXPECT_EQ(status, stopped ? Status::cancelled : Status::ok);
    if (stopped) {
      EXPECT_TRUE(same(buffer, Data(data.size())));
      ASSERT_TRUE(server->receive(kTag, buffer));
      expect_ok(server);
    }
    EXPECT_TRUE(same(buffer, data));
  }
  EXPECT_EQ(outcomes.size(), 2U) << "both sides of the race were tried";
  expect_no_more();
}

TEST_F(Cancel, HalfwayThroughTenMegabytesStopsAllAccess) {
  connect();
  enum class What : std::uint8_t { receive, send, read, write };
  for (const What what : {What::receive, What::send, What::read, What::write}) {
    Data mine = pattern(kTenMegabytes, 1);
    Data theirs = pattern(kTenMegabytes, 2);
    Operation operation;
    switch (what) {
      case What::receive:
        operation = client->send(server.peer(), kTag, theirs) ? server->receive(kTag, mine) : Operation();
        break;
      case What::send:
        operation = client->receive(kTag, theirs) ? server->send(client.peer(), kTag, mine) : Operation();
        break;
      case What::read:
        operation = server->read(client.peer(), expose(theirs, Access::read).tag(), mine);
        break;
      case What::write:
        operation = server->write(client.peer(), expose(theirs, Access::write).tag(), mine);
        break;
    }
    run_packets_into(what == What::receive || what == What::read ? server : client, 3500);
    ASSERT_TRUE(server->cancel(operation));
    const Completion done = next(server, 0s);
    EXPECT_EQ(std::pair(done.status, done.effect), std::pair(Status::cancelled, Effect::possible));
    std::ranges::fill(mine, std::byte{0});
    EXPECT_EQ(next(client).status, Status::aborted);
    expect_no_more();
    EXPECT_TRUE(same(mine, Data(kTenMegabytes)));
    EXPECT_EQ(std::ranges::search_n(theirs, 64, std::byte{0}).size(), 0U)
        << "the buffer was read after its completion";
  }
}

TEST_F(Cancel, ASendWhoseHeadWasLostDoesNotBlockLaterOnes) {
  connect();
  hold_packets_from(client);
  const Operation lost = client->send(server.peer(), Tag{1}, {});
  sim.run_for(10us);
  ASSERT_TRUE(client->cancel(lost));
  sim.filter = nullptr;
  ASSERT_TRUE(client->send(server.peer(), Tag{2}, {}) && server->receive(Tag{0}, {}, {.ignore = 0xff}));
  EXPECT_EQ(next(server).tag, Tag{2});
  release_held();
  sim.run_for(1s);
  EXPECT_FALSE(server->peek(Tag{1}));
}

TEST_F(Cancel, ClosingWithUnmatchedLargeSendsTakesBoundedTime) {
  const Data data = pattern(kTenMegabytes);
  for (int count = 0; count < 3; ++count) ASSERT_TRUE(client->send(server.peer(), kTag, data));
  Data buffer(data.size());
  ASSERT_TRUE(server->receive(kTag, buffer));
  client->close();
  EXPECT_EQ(client->send(server.peer(), kTag, {}).status(), Status::closed);
  ASSERT_TRUE(sim.run_until([&] { return client->engine.closed(); }, 1s + 10ms));
  for (const Status status : {Status::ok, Status::cancelled, Status::cancelled})
    EXPECT_EQ(next(client).status, status);
  expect_ok(server);
  EXPECT_FALSE(server->peek(kTag));
}

TEST_F(Cancel, ClosingTakesBoundedTimeWhenThePeerIsGone) {
  connect();
  Simulator::kill(server);
  ASSERT_TRUE(client->send(server.peer(), kTag, {}) && client->send(Peer({1, 1}), kTag, {}));
  client->close();
  ASSERT_TRUE(sim.run_until([&] { return client->engine.closed(); }, 1s + 50ms));
  EXPECT_EQ(client.completions.size(), 2U);
}

TEST_F(Messages, AReceiveFromAnUnknownPeerDoesNotWalkTheHeldMessages) {
  Host& roomy = sim.add_host({.endpoint = {}});
  Host& flooder = sim.add_host({.endpoint = {}});
  for (std::size_t count = 0; count < 2 * ops::Throttle::kStepsPerTurn; ++count) {
    ASSERT_TRUE(flooder->send(roomy.peer(), Tag{count}, {}));
    if (count % 1000 == 0) sim.run_for(1ms);
  }
  sim.run_for(10ms);
  ASSERT_TRUE(roomy->receive(kTag, {}, {.peer = client.peer(), .ignore = 0xff00}));
  EXPECT_TRUE(roomy->engine.has_time_for({.work = {.verb = base::Verb::send}}));
}

}  // namespace
}  // namespace tagwire::sim
