// Runs of bulk packets, rows of heads, and the order in which transfers share a path.
#include "tests/sim/pair.hpp"

namespace tagwire::sim {
namespace {

bool is_bulk(const Packet& packet) {
  return packet.type() == wire::PacketType::data &&
         (wire::read_header(packet.bytes).value().flags & wire::kBulk) != 0;
}

class Runs : public Pair {
 protected:
  Runs() {
    EXPECT_TRUE(receiver->open_region(got, {.peer = kAnyPeer, .access = Access::write, .key = kKey}));
    // This opens the window.
    for (int round = 0; round < 20; ++round) write();
    std::ranges::fill(got, std::byte{0});
  }

  void write() {
    ASSERT_TRUE(sender->write(receiver.peer(), kKey, data));
    expect_ok(sender);
    sim.run_for(1ms);
  }
  // Holds back the packets of a write, which are all sent at once.
  void hold_a_write() {
    hold_packets_from(sender);
    ASSERT_TRUE(sender->write(receiver.peer(), kKey, ConstBytes(data).first(kHeld)));
    sim.run_for(10us);
    ASSERT_GT(std::ranges::count_if(held, is_bulk), 10);
  }
  [[nodiscard]] bool has_held_write() const {
    return std::equal(got.begin(), got.begin() + kHeld, data.begin());
  }

  static constexpr Key kKey{1};
  static constexpr std::size_t kHeld = 20'000;
  const Data data = pattern(300'000);
  Data got = Data(data.size());
  Host& sender = sim.add_host({.burst = 44});
  Host& receiver = sim.add_host({.noise = {.batch = 10us}});
};

TEST_F(Runs, NearlyAllOfALongWriteGoesInBulkPacketsThatHideIt) {
  std::size_t bulk = 0;
  sim.filter = [&](const Packet& packet) {
    bulk += is_bulk(packet) ? packet.bytes.size() - wire::kBulkOverhead : 0;
    if (is_bulk(packet)) {
      const ConstBytes start = ConstBytes(packet.bytes).subspan(wire::kBulkHeaderSize, 16);
      EXPECT_TRUE(std::ranges::search(data, start).empty());
    }
    return true;
  };
  write();
  EXPECT_TRUE(same(got, data));
  EXPECT_GT(bulk, data.size() * 9 / 10);
}

TEST_F(Runs, OnlyThePacketsThatWereLostAreSentAgain) {
  hold_a_write();
  held.erase(held.begin() + 7);
  held.erase(held.begin() + 3, held.begin() + 5);
  release_held();
  expect_ok(sender);
  EXPECT_TRUE(has_held_write());
  EXPECT_EQ(sender->stats().packets_lost.value(), 3U);
  EXPECT_EQ(sender->stats().packets_resent.value(), 3U);
}

TEST_F(Runs, APacketThatComesTwiceInARunIsDroppedOnce) {
  hold_a_write();
  held.insert(held.begin(), Packet(held.at(5)));
  release_held();
  expect_ok(sender);
  EXPECT_TRUE(has_held_write());
  EXPECT_EQ(receiver->stats().dropped_replayed.value(), 1U);
}

TEST_F(Runs, AChangeToAnyByteInsideARunDropsThatPacketAndPlacesNoneOfIt) {
  const auto drops = [&] {
    const base::Stats& stats = receiver->stats();
    return stats.dropped_unauthentic.value() + stats.dropped_unknown_session.value() +
           stats.dropped_malformed.value();
  };
  for (std::size_t at = 1; at < 1472; at += at < wire::kBulkHeaderSize ? 1 : 41) {
    std::ranges::fill(got, std::byte{0});
    hold_a_write();
    ASSERT_TRUE(is_bulk(held.at(5)));
    const std::byte* field = &held[5].bytes[wire::kBulkHeaderSize - 8];
    const auto offset = wire::take<std::uint64_t>(field);
    held[5].bytes[at] ^= std::byte{0x10};
    std::vector<Bytes> packets(held.size());
    std::ranges::transform(held, packets.begin(), &Packet::bytes);
    const std::uint64_t before = drops();
    receiver->engine.handle_packets({held[0].from, held[0].to.ip}, packets);
    EXPECT_EQ(drops(), before + 1) << at;
    EXPECT_EQ(std::ranges::count(ConstBytes(got).subspan(offset, 1420), std::byte{0}), 1420) << at;
    held.clear();
    release_held();
    expect_ok(sender);
    EXPECT_TRUE(has_held_write());
    write();
  }
}

TEST_F(Runs, APeerWithoutTheExtensionsGetsTheBaseProfile) {
  Host& plain = sim.add_host({.features = 0});
  sim.filter = [](const Packet& packet) {
    EXPECT_FALSE(is_bulk(packet));
    return true;
  };
  for (int count = 0; count < 20; ++count) ASSERT_TRUE(sender->send(plain.peer(), kTag, {}));
  ASSERT_TRUE(plain->receive(kHello, got) && sender->send(plain.peer(), kHello, data));
  expect_ok(sender, 21);
  EXPECT_TRUE(same(got, data));
  EXPECT_EQ(plain->stats().protocol_errors.value(), 0U);
}

class Rows : public Pair {};

TEST_F(Rows, SmallSendsShareAHeaderAndOutliveTheLossOfTheirRow) {
  constexpr std::size_t kCount = 19;
  connect();
  const Data data = pattern(kCount * 64);
  Data got(data.size());
  hold_packets_from(client);
  for (std::size_t index = 0; index < kCount; ++index) {
    ASSERT_TRUE(server->receive(kTag, Bytes(got).subspan(index * 64, 64)));
    ASSERT_TRUE(client->send(server.peer(), kTag, ConstBytes(data).subspan(index * 64, 64)));
  }
  sim.run_for(10us);
  EXPECT_EQ(held.size(), 1U);
  sim.filter = nullptr;
  expect_ok(client, kCount);
  expect_ok(server, kCount);
  EXPECT_TRUE(same(got, data));
  expect_no_more();
  base::Depths depths;
  client->engine.measure(depths);
  EXPECT_EQ(depths.frames + depths.operations, 0U);
}

class Overtaking : public Pair, public testing::WithParamInterface<std::size_t> {};

TEST_P(Overtaking, ASmallSendBehindManyWritesTakesAboutARoundTrip) {
  sim.conditions.bits_per_second = 10e6;
  connect();
  const Data data(GetParam());
  Data got(data.size());
  ASSERT_TRUE(server->open_region(got, {.peer = kAnyPeer, .access = Access::write, .key = Key{1}}));
  for (int count = 0; count < 64; ++count) ASSERT_TRUE(client->write(server.peer(), Key{1}, data));
  ASSERT_TRUE(server->receive(kTag, {}) && client->send(server.peer(), kTag, {}));
  // A full packet takes 1.2 ms.
  EXPECT_EQ(next(server, 6ms).kind, Kind::receive);
}

INSTANTIATE_TEST_SUITE_P(Sizes, Overtaking, testing::Values(4 << 10, 64 << 10, 1 << 20));

TEST_F(Rows, HeadsDoNotRunSoFarAheadThatThePeerHasNoRoomForThem) {
  constexpr int kWrites = 1000;
  Host& small = sim.add_host({.endpoint = {.max_operations = 128}});
  Data data(4096);
  ASSERT_TRUE(
      small->open_region(data, {.peer = kAnyPeer, .access = Access::write, .report = true, .key = Key{1}}));
  for (int count = 0; count < kWrites; ++count) ASSERT_TRUE(client->write(small.peer(), Key{1}, data));
  expect_ok(client, kWrites);
}

TEST_F(Rows, ShortAndLongTransfersShareAPathEvenly) {
  connect();
  const Data data(kTenMegabytes);
  Data got(data.size());
  ASSERT_TRUE(server->open_region(got, {.peer = kAnyPeer, .access = Access::write, .key = Key{1}}));
  const std::array<std::size_t, 3> sizes{1000, 20'000, kTenMegabytes};
  std::array<std::size_t, 3> moved{};
  const auto post = [&](std::size_t kind) {
    ASSERT_TRUE(
        client->write(server.peer(), Key{1}, ConstBytes(data).first(sizes.at(kind)), {.context = kind}));
  };
  client.on_completion = [&](const Completion& done) {
    moved.at(done.context) += done.length;
    if (done.context < 2) post(done.context);
  };
  for (int count = 0; count < 1000; ++count) post(count % 10 == 0 ? 1 : 0);
  post(2);
  ASSERT_TRUE(sim.run_until([&] { return moved[2] > 0; }, 1s));
  for (const std::size_t bytes : moved) EXPECT_NEAR(static_cast<double>(bytes) / kTenMegabytes, 1, 0.1);
}

}  // namespace
}  // namespace tagwire::sim
