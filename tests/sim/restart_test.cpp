// An engine that hands its work over to a successor, as at a clean restart of the daemon.
#include "tests/sim/pair.hpp"

namespace tagwire::sim {
namespace {

class Restart : public Pair {
 protected:
  void hand_over(Host& host, Duration away = 50ms) {
    sim.suspend(host);
    sim.run_for(away);
    sim.resume(host);
  }

  using Outcome = std::pair<Status, Effect>;
  Outcome outcome(Host& host) {
    const Completion done = next(host);
    return {done.status, done.effect};
  }
};

TEST_F(Restart, MessagesOfEveryKindKeepTheirOrderAndTheirSender) {
  const Peer sender = connect();
  const Data data = pattern(200'000);
  const std::array<std::size_t, 6> sizes{8, 200'000, 3000, 0, 60'000, 100};
  std::uint64_t posted = 0;
  const auto send_each = [&] {
    for (const std::size_t size : sizes) {
      const auto level = static_cast<Level>(posted / sizes.size() % 3);
      ASSERT_TRUE(client->send(server.peer(), kTag, std::span(data).first(size),
                               {.level = level, .immediate = posted++}));
    }
  };
  for (Host* host : {&server, &client, &server, &client}) {
    send_each();
    sim.run_for(30us);
    send_each();
    hand_over(*host);
  }
  for (std::uint64_t number = 0; number < posted; ++number) {
    Data got(data.size());
    ASSERT_TRUE(server->receive(kTag, got, {.peer = sender}));
    const Completion done = next(server);
    ASSERT_EQ(std::tuple(done.status, done.immediate, done.peer.identity()),
              std::tuple(Status::ok, number, sender.identity()));
    EXPECT_TRUE(std::ranges::equal(std::span(got).first(done.length),
                                   std::span(data).first(sizes.at(number % sizes.size()))));
  }
  expect_ok(client, static_cast<int>(posted));
  expect_no_more();
}

TEST_F(Restart, WhatIsPartlyUsedGoesOnWhereItWas) {
  connect();
  Data many(100);
  Data streamed(16);
  const Data data = pattern(16);
  const ConstBytes half = std::span(data).first(8);
  ASSERT_TRUE(client->receive_many(kTag, many, {.min_free = 70}) && server->send(client.peer(), kTag, data));
  const Tag tag = client->expose(streamed, {.peer = kAnyPeer, .access = Access::write}).tag();
  ASSERT_TRUE(server->write(client.peer(), tag, half, {.more = true}));
  expect_ok(server, 2);
  EXPECT_EQ(next(client).offset, 0U);

  hand_over(client);
  Host& stranger = sim.add_host();
  ASSERT_TRUE(stranger->write(client.peer(), tag, half));
  EXPECT_EQ(next(stranger).status, Status::no_target);
  ASSERT_TRUE(server->write(client.peer(), tag, std::span(data).last(8), {.offset = 8}));
  EXPECT_EQ(next(client).length, 16U);
  EXPECT_TRUE(same(streamed, data));
  ASSERT_TRUE(server->send(client.peer(), kTag, data));
  EXPECT_EQ(next(client).offset, 16U);
  EXPECT_EQ(next(client).kind, Kind::release);
}

TEST_F(Restart, ATargetKeepsItsDeadlineAndEndsWithItsRequest) {
  connect();
  Data buffer(8);
  const Time start = sim.now();
  ASSERT_TRUE(expose(buffer, Access::read, {.timeout = 1s}));
  const Target asked = expose(buffer, Access::read);
  const Operation request =
      client->send(server.peer(), kTag, {}, {.level = Level::visible, .target = asked.handle()});
  sim.run_for(1ms);
  hand_over(client, 500ms);
  EXPECT_EQ(next(client).status, Status::expired);
  EXPECT_EQ(sim.now(), start + 1s);
  ASSERT_TRUE(client->cancel(request));
  for (const Kind kind : {Kind::send, Kind::target}) EXPECT_EQ(next(client).kind, kind);
}

TEST_F(Restart, AReadThatIsBeingFlushedIsFlushedAgain) {
  connect();
  Data source = pattern(4096);
  ForgetfulMapping& mapping = server.add_mapping(source.size());
  server.flush_time = 1s;
  ASSERT_TRUE(server->read(client.peer(), expose(source, Access::read).tag(), mapping.bytes(),
                           {.level = Level::persistent}));
  sim.run_for(1ms);
  sim.suspend(server, 0s);
  sim.resume(server);
  expect_ok(server);
  expect_ok(client);
  mapping.cut_power();
  EXPECT_TRUE(std::ranges::equal(mapping.bytes(), source));
}

TEST_F(Restart, APeerThatHearsNoCloseGoesOnAllTheSame) {
  connect();
  const Data data = pattern(200'000);
  Data got(data.size());
  ASSERT_TRUE(client->send(server.peer(), kTag, data));
  sim.run_for(1ms);
  hold_packets_from(server);
  hand_over(server);
  sim.filter = nullptr;
  ASSERT_TRUE(server->receive(kTag, got));
  expect_ok(server);
  expect_ok(client);
  EXPECT_TRUE(same(got, data));
}

TEST_F(Restart, WithNoSuccessorThePeerLearnsWhatHadNoEffect) {
  connect();
  ASSERT_TRUE(client->send(server.peer(), kTag, {}, {.level = Level::visible}));
  sim.run_for(1ms);
  server->engine.drain();
  ASSERT_TRUE(client->send(server.peer(), kTag, {}));
  sim.run_for(1ms);
  sim.suspend(server);
  EXPECT_EQ(outcome(client), Outcome(Status::peer_closed, Effect::possible));
  EXPECT_EQ(outcome(client), Outcome(Status::peer_closed, Effect::none));
}

TEST_F(Restart, ASuccessorThatComesTooLateRepeatsNothing) {
  connect();
  ASSERT_TRUE(client->send(server.peer(), kTag, {}, {.level = Level::visible, .immediate = 1}));
  sim.run_for(1ms);
  hand_over(client, 20s);
  EXPECT_EQ(outcome(client), Outcome(Status::peer_lost, Effect::possible));
  ASSERT_TRUE(client->send(server.peer(), kTag, {}, {.immediate = 2}));
  expect_ok(client);
  for (const std::uint64_t number : {1, 2}) {
    ASSERT_TRUE(server->receive(kTag, {}));
    EXPECT_EQ(next(server).immediate, number);
  }
  EXPECT_FALSE(server->peek(kTag));
}

TEST_F(Restart, APeerThatHasMovedGoesOnUnderItsName) {
  std::uint16_t mapping = 0;
  sim.translate = [&](Packet& packet) {
    if (packet.from.ip == client.first.ip) packet.from.port += mapping;
    if (packet.to.ip == client.first.ip) packet.to.port -= mapping;
  };
  const Peer sender = connect();
  for (Host* host : {&server, &client}) {
    mapping += 100;
    ASSERT_TRUE(client->send(server.peer(), kTag, {}, {.level = Level::visible}));
    sim.run_for(1s);
    hand_over(*host);
    ASSERT_TRUE(server->receive(kTag, {}, {.peer = sender}));
    expect_ok(server);
    expect_ok(client);
  }
}

// The other side refuses all that follows a `resume` until it has that.
TEST_F(Restart, AnyOneOfTheFirstPacketsMayBeLost) {
  connect();
  const Data data = pattern(300'000);
  for (int lost = 0; lost < 24; ++lost) {
    Data got(data.size());
    sim.suspend(server);
    ASSERT_TRUE(client->send(server.peer(), kTag, data));
    int count = 0;
    sim.filter = [&](const Packet&) { return count++ != lost; };
    sim.resume(server);
    ASSERT_TRUE(server->receive(kTag, got));
    expect_ok(server);
    expect_ok(client);
    sim.filter = nullptr;
  }
}

TEST_F(Restart, AClosedPortDoesNotCutTheWaitShort) {
  Host& strict = sim.add_host({.endpoint = {.dead_timeout = 1s}});
  ASSERT_TRUE(client->send(strict.peer(), kTag, {}, {.level = Level::visible}));
  sim.run_for(1ms);
  sim.suspend(client);
  std::optional<Packet> last;
  sim.filter = [&](const Packet& packet) { return last = packet, false; };
  for (int round = 0; round < 30; ++round) {
    sim.run_for(100ms);
    strict->engine.handle_bounce({last.value().to}, last.value().bytes);
  }
  sim.filter = nullptr;
  sim.resume(client);
  ASSERT_TRUE(strict->receive(kTag, {}));
  expect_ok(client);
}

TEST_F(Restart, TheLingerDoesNotRunOutWhileWorkIsHeldBack) {
  connect();
  client->engine.drain();
  ASSERT_TRUE(client->send(server.peer(), kTag, {}));
  client->engine.close();
  sim.run_for(3s);
  hand_over(client);
  expect_ok(client);
}

TEST_F(Restart, WorkDoesNotPassToAnotherProgramAtThatAddress) {
  connect();
  sim.suspend(server);
  ASSERT_TRUE(client->send(server.peer(), kTag, {}));
  server.frozen = false;
  sim.restart(server);
  EXPECT_EQ(outcome(client), Outcome(Status::peer_restarted, Effect::none));
  EXPECT_FALSE(server->peek(kTag));
}

TEST_F(Restart, OnlyATransferThatDoesNotEndInTimeIsCutOff) {
  Host& bystander = sim.add_host();
  Data large(kTenMegabytes);
  Data small(8);
  const Tag waiting = client->expose(small, {.peer = bystander.peer(), .access = Access::read}).tag();
  ASSERT_TRUE(server->read(client.peer(), expose(large, Access::read).tag(), large));
  run_packets_into(server, 100);
  sim.suspend(client, 100us);
  sim.resume(client);
  EXPECT_EQ(outcome(client), Outcome(Status::peer_lost, Effect::possible));
  EXPECT_EQ(outcome(server), Outcome(Status::peer_closed, Effect::possible));
  ASSERT_TRUE(bystander->read(client.peer(), waiting, small));
  expect_ok(bystander);
}

TEST_F(Restart, APeerWithoutTheExtensionIsClosedAndCanComeBack) {
  Host& plain = sim.add_host({.features = 0});
  ASSERT_TRUE(plain->send(server.peer(), kTag, {}, {.level = Level::visible}));
  sim.run_for(10ms);
  hand_over(server);
  EXPECT_EQ(next(plain).status, Status::peer_closed);
  ASSERT_TRUE(plain->send(server.peer(), kTag, {}));
  expect_ok(plain);
  EXPECT_EQ(plain->stats().protocol_errors.value(), 0U);
}

}  // namespace
}  // namespace tagwire::sim
