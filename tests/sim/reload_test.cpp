// What a reload of the cluster keys or the allow-list does to sessions, and to handshakes under way.
#include "tests/sim/pair.hpp"

namespace tagwire::sim {
namespace {

constexpr std::uint8_t kOld = 1;
constexpr std::uint8_t kNew = 2;

using Reload = Pair;

// Each host keeps sends going to every host, itself included, and starts on each at a moment of its own.
TEST(Rotation, FailsNoOperationUnderLoadAndLoss) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Simulator sim(seed);
    sim.conditions = {
        .loss = seed % 2 == 0 ? 0 : 0.05, .duplication = 0.01, .reordering = 0.02, .bits_per_second = 1e9};
    std::array hosts{&sim.add_host(), &sim.add_host(), &sim.add_host()};
    const Data data = pattern(20'000);
    std::array<Data, hosts.size()> inboxes;
    std::size_t open = 0;
    std::size_t failed = 0;
    bool going = true;
    const auto send = [&](Host& from, std::size_t to) {
      ASSERT_TRUE((*hosts[to])->receive(Tag{1}, inboxes[to]) &&
                  from->send(hosts[to]->peer(), Tag{1}, data, {.context = to}));
      open += 2;
    };
    for (std::size_t index = 0; Host* const host : hosts) {
      inboxes[index++].resize(data.size());
      host->on_completion = [&, host](const Completion& done) {
        --open;
        failed += done.status != Status::ok;
        if (going && done.kind == Kind::send) send(*host, done.context);
      };
      for (std::size_t to = 0; to < hosts.size(); ++to)
        sim.at(sim.now() + (sim.below(4000) * 1us), [&, host, to] { send(*host, to); });
    }
    for (const bool adding : {true, false}) {
      for (Host* const host : hosts) {
        sim.run_for(sim.below(1500) * 1us);
        const std::array both = sim.chance(0.5) ? std::array{kOld, kNew} : std::array{kNew, kOld};
        adding ? Simulator::reload(*host, both[0], both[1]) : Simulator::reload(*host, kNew);
      }
    }
    sim.run_for(5ms);
    going = false;
    ASSERT_TRUE(sim.run_until([&] { return open == 0; }));
    EXPECT_EQ(failed, 0U);
    for (const Data& inbox : inboxes) EXPECT_TRUE(same(inbox, data));
  }
}

TEST_F(Reload, ARegionForOnePeerLastsThroughTwoRotations) {
  Data data = pattern(100);
  const Region region = server->open_region(data, {.peer = connect(), .access = Access::read});
  for (const std::uint8_t key : {kNew, std::uint8_t{3}}) {
    for (Host* host : {&client, &server}) Simulator::reload(*host, key - 1, key);
    for (Host* host : {&client, &server}) Simulator::reload(*host, key);
    sim.run_for(30s);
  }
  Data got(data.size());
  ASSERT_TRUE(client->read(server.peer(), region.key(), got));
  expect_ok(client);
  EXPECT_TRUE(same(got, data));
  EXPECT_EQ(server->stats().sessions_opened.value(), 1U);
}

TEST_F(Reload, APeerWithOnlyTheRemovedKeyMovesNoFurtherByte) {
  for (const std::uint64_t features : {wire::kAllFeatures, wire::kAllFeatures & ~wire::kKeyProofs}) {
    SCOPED_TRACE(features);
    Host& outcast = sim.add_host({.features = features});
    Host& member = sim.add_host({.second_key = kNew});
    Data inbox(100);
    const Data secret = pattern(inbox.size());
    Data loot(secret.size());
    const Region region = member->open_region(inbox, {.peer = outcast.peer(), .access = Access::write});
    ASSERT_TRUE(outcast->receive(kTag, loot));
    sim.run_for(10ms);

    Simulator::reload(member, kNew);
    ASSERT_TRUE(outcast->write(member.peer(), region.key(), secret) &&
                member->send(outcast.peer(), kTag, secret));
    EXPECT_EQ(next(member, 1s).status, Status::wrong_key);
    EXPECT_EQ(next(member, 1s).status, Status::wrong_key);
    const Completion write = next(outcast, 1s);
    EXPECT_EQ(std::pair(write.status, write.effect), std::pair(Status::peer_closed, Effect::none));
    EXPECT_TRUE(same(inbox, Data(inbox.size())) && same(loot, Data(loot.size())));
  }
}

TEST_F(Reload, APeerThatTalksButProvesNothingIsCutOffAtThePeerTimeout) {
  Host& talker = sim.add_host({.endpoint = {.max_operations = 64, .max_peers = 4, .peer_timeout = 60s}});
  ASSERT_TRUE(server->expose({}, {.peer = talker.peer()}));
  sim.run_for(10ms);
  hold_packets_from(server);
  Simulator::reload(server, kNew);
  ASSERT_TRUE(talker->send(server.peer(), kTag, {}));
  EXPECT_EQ(next(server, 11s).status, Status::wrong_key);
}

// The reload comes after each packet of the handshake in turn, on either side.
class MidHandshake : public Pair, public testing::WithParamInterface<std::tuple<int, bool>> {
 protected:
  MidHandshake() {
    sim.filter = [this](const Packet& /*packet*/) { return ++packets, true; };
    EXPECT_TRUE(client->receive(kTag, {}) && server->receive(kTag, {}) &&
                client->send(server.peer(), kTag, {}));
    EXPECT_TRUE(sim.run_until([this] { return packets >= std::get<0>(GetParam()); }));
  }
  void expect_nothing_to_arrive() {
    sim.run_for(30s);
    for (const Host* host : {&client, &server})
      EXPECT_EQ(std::ranges::count(host->completions, Status::ok, &Completion::status), 0);
  }

  int packets = 0;
  Host& reloading = std::get<1>(GetParam()) ? server : client;
};
INSTANTIATE_TEST_SUITE_P(, MidHandshake, testing::Combine(testing::Range(1, 5), testing::Bool()));

TEST_P(MidHandshake, ARemovedKeyAdmitsNobody) {
  Simulator::reload(reloading, kNew);
  expect_nothing_to_arrive();
}

TEST_P(MidHandshake, ANodeThatIsNoLongerAllowedIsNotAdmitted) {
  Simulator::reload(reloading, kOld, 0, std::make_shared<transport::AllowList>());
  expect_nothing_to_arrive();
}

TEST_P(MidHandshake, AnAddedKeyFailsNothing) {
  ASSERT_TRUE(server->send(client.peer(), kTag, {}));
  Simulator::reload(reloading, kNew, kOld);
  expect_ok(client, 2);
  expect_ok(server, 2);
}

TEST(KeyProof, HoldsOnlyForItsOwnSessionAndDirection) {
  const auto secret = [](std::uint8_t value) {
    crypto::Secret filled;
    filled.bytes.fill(value);
    return filled;
  };
  const transport::Credentials own{.cluster_keys = {secret(kNew)}};
  std::array<std::byte, wire::kFrameHeaderSize + 32> frame{};
  transport::Membership(secret(kOld), secret(10), secret(11)).write_proofs(frame.data(), own);
  const auto convinces = [&](std::uint8_t send, std::uint8_t receive, std::size_t length = 32) {
    return transport::Membership(secret(kOld), secret(send), secret(receive))
        .read_proofs(std::span(frame).subspan(wire::kFrameHeaderSize, length), own);
  };
  EXPECT_TRUE(convinces(11, 10));
  EXPECT_FALSE(convinces(10, 11) || convinces(11, 12) || convinces(11, 10, 31) || convinces(11, 10, 0));
}

}  // namespace
}  // namespace tagwire::sim
