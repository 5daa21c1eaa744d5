// Tests in the simulator that a target serves one operation, and refuses the wrong or late ones.
#include "tests/sim/pair.hpp"

namespace tagwire::sim {
namespace {

using Targets = Pair;

TEST_F(Targets, OneWriteUsesItUpAndTellsBothSides) {
  Data buffer(100);
  const Data data = pattern(60);
  const Target target = expose(buffer, Access::write, {.context = 5});
  connect();
  ASSERT_TRUE(server->write(client.peer(), target.tag(), data, {.offset = 40, .immediate = 99}));
  const Completion done = next(client);
  EXPECT_EQ(std::tuple(done.status, done.effect, done.context, done.offset, done.length, done.immediate),
            std::tuple(Status::ok, Effect::complete, 5U, 40U, 60U, std::optional<std::uint64_t>(99)));
  EXPECT_TRUE(same({buffer.begin() + 40, buffer.end()}, data));
  expect_ok(server);

  ASSERT_TRUE(server->write(client.peer(), target.tag(), data));
  EXPECT_EQ(next(server).status, Status::no_target);
  EXPECT_EQ(buffer[0], std::byte{0});
  expect_no_more();
}

TEST_F(Targets, RefusalsMoveNoByteAndLeaveItArmed) {
  Host& stranger = sim.add_host();
  Data buffer(5000);
  Data data = pattern(5000);
  const Tag tag = expose(buffer, Access::write).tag();
  connect();
  const auto refused = [&](Host& host, const Operation& operation, Status status) {
    ASSERT_TRUE(operation);
    const Completion done = next(host);
    EXPECT_EQ(std::pair(done.status, done.effect), std::pair(status, Effect::none));
  };
  refused(stranger, stranger->write(client.peer(), tag, data), Status::no_target);
  refused(stranger, stranger->finish(client.peer(), tag, 1), Status::no_target);
  refused(server, server->read(client.peer(), tag, data), Status::access_denied);
  refused(server, server->write(client.peer(), tag, data, {.offset = 1}), Status::out_of_bounds);
  refused(server, server->write(client.peer(), tag, data, {.offset = ~std::uint64_t{0}}),
          Status::out_of_bounds);
  EXPECT_TRUE(same(buffer, Data(5000)));

  ASSERT_TRUE(server->write(client.peer(), tag, data));
  expect_ok(client);
  EXPECT_TRUE(same(buffer, data));
}

TEST_F(Targets, BadArgumentsAreRefusedWithoutACompletion) {
  Data buffer(8);
  EXPECT_EQ(client->expose(buffer, {}).status(), Status::invalid_argument) << "any peer has to be asked for";
  EXPECT_EQ(client->expose(buffer, {.peer = kAnyPeer, .tag = Tag{1ULL << 63}}).status(),
            Status::invalid_argument);
  EXPECT_EQ(client->expose(std::as_const(buffer), {.peer = kAnyPeer, .access = Access::write}).status(),
            Status::invalid_argument);
  EXPECT_EQ(client->write(kAnyPeer, kTag, buffer).status(), Status::invalid_argument);
  EXPECT_EQ(client->read(server.peer(), kTag, std::vector<Bytes>(kMaxSegments + 1)).status(),
            Status::invalid_argument);
  expect_no_more();
}

TEST_F(Targets, APlainReceiveIsNeverATarget) {
  Data buffer(8);
  ASSERT_TRUE(client->receive(kTag, buffer));
  ASSERT_TRUE(server->write(client.peer(), kTag, buffer));
  EXPECT_EQ(next(server).status, Status::no_target);
}

TEST_F(Targets, AWriteIsOnePacketAndAReadIsTwo) {
  connect();
  Data buffer = pattern(1420);
  Data other(1420);
  std::vector<UdpAddress> senders;
  sim.filter = [&](const Packet& packet) { return senders.push_back(packet.from), true; };
  ASSERT_TRUE(server->write(client.peer(), expose(buffer, Access::write).tag(), other));
  expect_ok(client);
  EXPECT_EQ(std::ranges::count(senders, server.first), 1);
  expect_ok(server);

  sim.run_for(1ms);
  senders.clear();
  other.resize(1024);
  ASSERT_TRUE(server->read(client.peer(), expose(buffer, Access::read).tag(), other));
  expect_ok(server);
  // The third is the reader's word that the data is visible, which the next request would carry.
  EXPECT_EQ(senders, (std::vector{server.first, client.first, server.first}));
}

TEST_F(Targets, RetransmittedReadDoesNotClaimASecondTarget) {
  connect();
  Data first = pattern(100, 1);
  Data second = pattern(100, 2);
  Data got(100);
  (void)expose(first, Access::read, {.tag = kTag});
  const Target spare = expose(second, Access::read, {.tag = kTag});
  sim.filter = [&](const Packet& packet) { return packet.from != client.first; };
  ASSERT_TRUE(server->read(client.peer(), kTag, got));
  run_packets_into(client, 4);
  sim.filter = nullptr;
  expect_ok(server);
  expect_ok(client);
  EXPECT_TRUE(same(got, first));
  EXPECT_TRUE(client->cancel(spare));
  EXPECT_EQ(next(client).effect, Effect::none);
}

TEST_F(Targets, MoreStreamsThroughOneTargetAndFinishEndsIt) {
  sim.conditions.loss = 0.1;
  Data buffer(40000);
  const Data data = pattern(40000);
  const Tag tag = expose(buffer, Access::write).tag();
  connect();
  for (std::size_t offset = 0; offset < data.size(); offset += 4000) {
    ASSERT_TRUE(server->write(client.peer(), tag, std::span(data).subspan(offset, 4000),
                              {.offset = offset, .more = true}));
  }
  ASSERT_TRUE(server->finish(client.peer(), tag, 0));
  const Completion done = next(client);
  EXPECT_EQ(std::pair(done.status, done.length), std::pair(Status::ok, data.size()));
  EXPECT_TRUE(same(buffer, data));
  expect_ok(server, 11);
}

TEST_F(Targets, AClaimOnAnAnyPeerTargetShutsOthersOut) {
  Host& stranger = sim.add_host();
  Data buffer(8);
  Data got(8);
  const Target target = client->expose(buffer, {.peer = kAnyPeer});
  ASSERT_TRUE(server->read(client.peer(), target.tag(), got, {.more = true}));
  expect_ok(server);
  ASSERT_TRUE(stranger->read(client.peer(), target.tag(), got));
  EXPECT_EQ(next(stranger).status, Status::no_target);
  ASSERT_TRUE(server->finish(client.peer(), target.tag(), 28));
  const Completion done = next(client);
  EXPECT_EQ(std::tuple(done.status, done.code, done.effect),
            std::tuple(Status::declined, 28U, Effect::possible));
}

TEST_F(Targets, FinishAloneDeclines) {
  Data buffer(8);
  const Tag tag = expose(buffer, Access::read).tag();
  ASSERT_TRUE(server->finish(client.peer(), tag, 2));
  const Completion done = next(client);
  EXPECT_EQ(std::tuple(done.status, done.code, done.effect), std::tuple(Status::declined, 2U, Effect::none));
  expect_ok(server);
}

TEST_F(Targets, AWaitingWriteHoldsItsPayloadUntilTheTargetComes) {
  const Data data = pattern(kTenMegabytes);
  Data buffer(data.size());
  ASSERT_TRUE(server->write(client.peer(), kTag, data, {.wait = true}));
  sim.run_for(5s);
  EXPECT_LT(server->stats().data_packets_sent.value(), 100U);
  (void)expose(buffer, Access::write, {.tag = kTag});
  expect_ok(server);
  EXPECT_TRUE(same(buffer, data));
}

TEST_F(Targets, WaitersHaveAQuotaAndExpire) {
  connect();
  for (std::size_t count = 0; count <= ops::Limits::kMaxWaiting; ++count)
    ASSERT_TRUE(server->read(client.peer(), kTag, {}, {.wait = true}));
  const Time start = sim.now();
  EXPECT_EQ(next(server).status, Status::overloaded);
  EXPECT_EQ(next(server).status, Status::no_target);
  EXPECT_GE(sim.now() - start, 10s);
}

TEST_F(Targets, TheStrongerLevelOfAReadApplies) {
  connect();
  Data buffer(8);
  Data got(8);
  for (const auto& [exposed, asked] :
       {std::pair(Level::received, Level::received), std::pair(Level::visible, Level::reusable),
        std::pair(Level::reusable, Level::visible)}) {
    const std::uint64_t before = server->stats().packets_received.value();
    ASSERT_TRUE(server->read(client.peer(), expose(buffer, Access::read, {.level = exposed}).tag(), got,
                             {.level = asked}));
    expect_ok(server);
    expect_ok(client);
    sim.run_for(1ms);
    // Only the reader's report of `visible` is a frame that needs an acknowledgement of its own.
    EXPECT_EQ(server->stats().packets_received.value() - before,
              std::max(exposed, asked) == Level::visible ? 2U : 1U);
  }
}

TEST_F(Targets, DelayedWriteAfterRevokeLeavesTheRefilledBufferAlone) {
  connect();
  Data buffer(1000);
  const Data data = pattern(1000, 1);
  const Target target = expose(buffer, Access::write);
  hold_packets_from(server);
  ASSERT_TRUE(server->write(client.peer(), target.tag(), data));
  sim.run_for(1ms);
  ASSERT_TRUE(client->cancel(target));
  const Completion done = next(client);
  EXPECT_EQ(std::pair(done.status, done.effect), std::pair(Status::revoked, Effect::none));
  std::ranges::copy(pattern(1000, 2), buffer.begin());
  release_held();
  EXPECT_EQ(next(server).status, Status::no_target);
  EXPECT_TRUE(same(buffer, pattern(1000, 2)));
}

TEST_F(Targets, LateOperationMissesTheNextBufferAlsoAcrossAHandshake) {
  for (const bool restart : {false, true}) {
    connect();
    Data old_buffer(1000);
    Data new_buffer(1000);
    const Data data = pattern(1000);
    const Target old_target = expose(old_buffer, Access::write, {.timeout = 50ms});
    hold_packets_from(server);
    ASSERT_TRUE(server->write(client.peer(), old_target.tag(), data));
    EXPECT_EQ(next(client).status, Status::expired);
    if (restart) sim.restart(client);
    sim.filter = nullptr;
    const Target new_target = expose(new_buffer, Access::write);
    EXPECT_NE(new_target.tag(), old_target.tag());
    EXPECT_EQ(next(server).status, restart ? Status::peer_restarted : Status::no_target);
    release_held();
    sim.run_for(1s);
    EXPECT_TRUE(same(new_buffer, Data(1000)) && same(old_buffer, Data(1000)));
    ASSERT_TRUE(client->cancel(new_target));
    EXPECT_EQ(next(client).effect, Effect::none);
  }
}

TEST_F(Targets, CompletesBeforeTheRequestsSendOrAfterThatHasFailed) {
  connect();
  for (const bool send_fails_first : {false, true}) {
    Data buffer(8);
    const Data data = pattern(8);
    const Tag tag = expose(buffer, Access::write).tag();
    // At `visible` it stays open, since the server only peeks at it.
    const Operation request = client->send(server.peer(), kTag, data, {.level = Level::visible});
    ASSERT_TRUE(sim.run_until([&] { return server->peek(kTag).has_value(); }));
    if (send_fails_first) {
      ASSERT_TRUE(client->cancel(request));
      EXPECT_EQ(next(client).status, Status::cancelled);
    }
    ASSERT_TRUE(server->write(client.peer(), tag, data));
    const Completion done = next(client);
    EXPECT_EQ(std::pair(done.kind, done.status), std::pair(Kind::target, Status::ok));
    ASSERT_TRUE(server->receive(kTag, buffer));
    expect_ok(server, 2);
    if (!send_fails_first) expect_ok(client);
    expect_no_more();
  }
}

TEST_F(Targets, FrozenOrKilledClientFailsTheTransferByTheDeadline) {
  for (const bool kill : {false, true}) {
    sim.restart(client);
    client.frozen = false;
    connect();
    Data buffer = pattern(kTenMegabytes);
    Data got(buffer.size());
    ASSERT_TRUE(server->read(client.peer(), expose(buffer, Access::read).tag(), got));
    run_packets_into(server, 1000);
    client.frozen = true;
    if (kill) Simulator::kill(client);
    const Completion done = next(server, 10s + 1ms);
    EXPECT_EQ(std::pair(done.status, done.effect), std::pair(Status::peer_lost, Effect::possible));
    EXPECT_FALSE(server->public_key(client.peer()));
    EXPECT_EQ(server->engine.next_deadline(), kNever) << "nothing is left of the peer";
  }
}

TEST_F(Targets, RevokeInMidTransferNeedsNothingFromThePeer) {
  connect();
  for (const Access access : {Access::write, Access::read}) {
    auto buffer = std::make_unique<Data>(kTenMegabytes);
    Data other = pattern(kTenMegabytes);
    const Target target = expose(*buffer, access);
    ASSERT_TRUE(access == Access::write ? server->write(client.peer(), target.tag(), other)
                                        : server->read(client.peer(), target.tag(), other));
    run_packets_into(access == Access::write ? client : server, 3500);
    server.frozen = true;
    ASSERT_TRUE(client->cancel(target));
    EXPECT_FALSE(client->cancel(target));
    const Completion done = next(client, 0s);
    EXPECT_EQ(std::pair(done.status, done.effect), std::pair(Status::revoked, Effect::possible));
    const Data snapshot = *buffer;
    server.frozen = false;
    EXPECT_EQ(next(server).status, Status::revoked);
    EXPECT_TRUE(same(*buffer, snapshot));
    buffer.reset();
    expect_no_more();
  }
}

}  // namespace
}  // namespace tagwire::sim
