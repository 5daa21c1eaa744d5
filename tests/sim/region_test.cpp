// Tests regions and atomics in the simulator.
#include <set>

#include "tests/sim/pair.hpp"

namespace tagwire::sim {
namespace {

class Regions : public Pair {
 protected:
  Status outcome(const Operation& operation, Host& host) {
    return operation ? next(host).status : operation.status();
  }
  Status outcome(const Operation& operation) { return outcome(operation, client); }

  const Data data = pattern(100000);
  Data memory = Data(200000);
  Data got = Data(data.size());
};

TEST_F(Regions, ServeAnyNumberOfOperationsAndTellTheOwnerOnlyOfImmediateData) {
  const Key key = server->open_region(memory, {.access = Access::read_write, .context = 9}).key();
  Host& other = sim.add_host();
  EXPECT_EQ(outcome(client->write(server.peer(), key, data, {.offset = 7})), Status::ok);
  EXPECT_EQ(outcome(other->read(server.peer(), key, got, {.offset = 7}), other), Status::ok);
  EXPECT_TRUE(same(got, data));
  expect_no_more();

  for (const std::size_t size : {10, 50000}) {
    ASSERT_TRUE(
        client->write(server.peer(), key, std::span(data).first(size), {.offset = 3, .immediate = 42}));
    const Completion done = next(server);
    EXPECT_EQ(
        std::tuple(done.kind, done.context, done.offset, done.length, done.immediate, done.peer.address()),
        std::tuple(Kind::access, 9U, 3U, size, 42U, client.address));
  }
}

TEST_F(Regions, RefuseTheWrongKeyPeerAccessAndRange) {
  const Key key = server->open_region(memory, {.peer = client.peer(), .access = Access::write}).key();
  Host& other = sim.add_host();
  EXPECT_EQ(outcome(other->write(server.peer(), key, data), other), Status::no_target);
  EXPECT_EQ(outcome(client->write(server.peer(), Key{static_cast<std::uint64_t>(key) + 1}, data)),
            Status::no_target);
  EXPECT_EQ(outcome(client->write(server.peer(), static_cast<Tag>(key), data)), Status::no_target);
  EXPECT_EQ(outcome(client->read(server.peer(), key, got)), Status::access_denied);
  EXPECT_EQ(outcome(client->atomic(server.peer(), key, Atomic::of(AtomicOp::add, 1))), Status::access_denied);
  EXPECT_EQ(outcome(client->write(server.peer(), key, data, {.offset = 100001})), Status::out_of_bounds);
  EXPECT_EQ(outcome(client->write(server.peer(), key, data, {.more = true})), Status::invalid_argument);
  EXPECT_TRUE(same(memory, Data(memory.size())));
  EXPECT_EQ(server->open_region(data, {.access = Access::write}).status(), Status::invalid_argument);
}

TEST_F(Regions, KeysFollowNoPattern) {
  std::set<std::uint64_t> steps;
  std::uint64_t last = 0;
  for (int count = 0; count < 1000; ++count) {
    const auto key = static_cast<std::uint64_t>(server->open_region(memory).key());
    steps.insert((key - std::exchange(last, key)) >> 24);
  }
  EXPECT_EQ(steps.size(), 1000U);
}

TEST_F(Regions, ASingleUseOneEndsWithItsFirstOperation) {
  const Key key = server->open_region(memory, {.access = Access::write, .single_use = true}).key();
  EXPECT_EQ(outcome(client->write(server.peer(), key, data)), Status::ok);
  const Completion done = next(server);
  EXPECT_EQ(std::tuple(done.kind, done.status, done.length),
            std::tuple(Kind::region, Status::ok, data.size()));
  EXPECT_EQ(outcome(client->write(server.peer(), key, data)), Status::no_target);
}

TEST_F(Regions, RevokingFencesOperationsThatAreUnderWayOrLate) {
  const Region region = server->open_region(memory, {.access = Access::write});
  ASSERT_TRUE(client->write(server.peer(), region.key(), data, {.immediate = 1}));
  run_packets_into(server, 5);
  hold_packets_from(client);
  ASSERT_TRUE(client->write(server.peer(), region.key(), data));
  sim.run_for(1ms);
  EXPECT_TRUE(server->cancel(region));
  std::ranges::fill(memory, std::byte{0});
  ASSERT_TRUE(server->open_region(memory, {.access = Access::write}));
  release_held();
  EXPECT_EQ(next(client).status, Status::revoked);
  EXPECT_EQ(next(client).status, Status::no_target);
  EXPECT_EQ(next(server).status, Status::revoked);
  expect_no_more();
  EXPECT_TRUE(same(memory, Data(memory.size())));
}

TEST_F(Regions, OutliveAPeerThatDiesInMidTransferAndRefuseImmediateDataWithoutRoomForIt) {
  Host& small = sim.add_host({.endpoint = {.max_operations = 2, .max_peers = 4}});
  const Key key = small->open_region(memory, {.access = Access::write}).key();
  ASSERT_TRUE(server->write(small.peer(), key, data, {.immediate = 1}));
  run_packets_into(small, 5);
  Simulator::kill(server);
  EXPECT_EQ(outcome(client->write(small.peer(), key, data, {.immediate = 2})), Status::overloaded);
  sim.run_for(11s);
  EXPECT_EQ(outcome(client->write(small.peer(), key, data, {.immediate = 3})), Status::ok);
  EXPECT_EQ(next(small).immediate, 3U);
}

TEST_F(Regions, APeerWithoutAnExtensionIsNeverAskedForIt) {
  Host& base = sim.add_host({.features = 0});
  EXPECT_EQ(outcome(client->write(base.peer(), Key{}, data)), Status::not_supported);
  EXPECT_EQ(client->read(base.peer(), Key{}, got).status(), Status::not_supported);
  EXPECT_EQ(client->atomic(base.peer(), kTag, Atomic::of(AtomicOp::add, 1)).status(), Status::not_supported);
  EXPECT_EQ(client->write(base.peer(), kTag, data, {.level = Level::persistent}).status(),
            Status::not_supported);
  EXPECT_EQ(base->stats().data_packets_received.value(), 0U);
  const Tag tag = client->expose(memory, {.peer = kAnyPeer, .level = Level::persistent}).tag();
  EXPECT_EQ(outcome(base->read(client.peer(), tag, got), base), Status::not_supported);
}

TEST_F(Regions, NorIsOneThatHasAtomicsButNotTheFurtherComparisons) {
  Host& older = sim.add_host({.features = wire::kAllFeatures & ~wire::kComparisons});
  const int number = 1;
  Atomic atomic = Atomic::compare_swap(number, number);
  EXPECT_EQ(outcome(client->atomic(older.peer(), kTag, atomic)), Status::no_target);
  atomic.op = AtomicOp::masked_swap;
  EXPECT_EQ(client->atomic(older.peer(), kTag, atomic).status(), Status::not_supported);
}

class Atomics : public Regions {
 protected:
  // At an aligned offset and an odd one, with and without a fetch.
  template <class T>
  void check(AtomicOp op, T before, T operand, T after, T compare = {}) {
    for (const std::size_t offset : {16, 33}) {
      std::memcpy(&memory[offset], &before, sizeof before);
      T old{};
      T* const fetched = offset == 16 ? &old : nullptr;
      Atomic atomic =
          compares(op) ? Atomic::compare_swap(compare, operand, fetched) : Atomic::of(op, operand, fetched);
      atomic.op = op;
      EXPECT_EQ(outcome(client->atomic(server.peer(), key, atomic, {.offset = offset})), Status::ok);
      T now{};
      std::memcpy(&now, &memory[offset], sizeof now);
      EXPECT_EQ(std::pair(old, now), std::pair(fetched != nullptr ? before : T{}, after));
    }
  }

  template <class T>
  void check_all() {
    check<T>(AtomicOp::add, 5, 3, 8);
    check<T>(AtomicOp::swap, 5, 3, 3);
    check<T>(AtomicOp::compare_swap, 5, 3, 3, 5);
    check<T>(AtomicOp::compare_swap, 5, 3, 5, 4);
    const auto minus_one = static_cast<T>(-1);
    for (const T other : {minus_one, T{4}, T{5}, T{6}}) {
      for (const auto& [op, swaps] : {std::pair(AtomicOp::swap_if_ne, other != 5),
                                      {AtomicOp::swap_if_le, other <= 5},
                                      {AtomicOp::swap_if_lt, other < 5},
                                      {AtomicOp::swap_if_ge, other >= 5},
                                      {AtomicOp::swap_if_gt, other > 5}})
        check<T>(op, 5, 3, swaps ? 3 : 5, other);
    }
    check<T>(AtomicOp::min, 5, minus_one, std::min<T>(5, minus_one));
    check<T>(AtomicOp::max, 5, minus_one, std::max<T>(5, minus_one));
    if constexpr (std::is_integral_v<T>) {
      check<T>(AtomicOp::add, std::numeric_limits<T>::max(), 1, std::numeric_limits<T>::min());
      check<T>(AtomicOp::masked_swap, 0b1100, 0b1010, 0b1010 | 0b0100, 0b0011);
      check<T>(AtomicOp::bit_and, 6, 3, 2);
      check<T>(AtomicOp::bit_or, 6, 3, 7);
      check<T>(AtomicOp::bit_xor, 6, 3, 5);
    } else {
      EXPECT_EQ(client->atomic(server.peer(), key, Atomic::of(AtomicOp::bit_or, T{})).status(),
                Status::invalid_argument);
    }
  }

  Key key = server->open_region(memory, {.access = Access::atomic}).key();
};

TEST_F(Atomics, EachOperationWorksOnEachType) {
  [this]<class... T>(T...) { (check_all<T>(), ...); }(std::int8_t{}, std::uint8_t{}, std::int16_t{},
                                                      std::uint16_t{}, std::int32_t{}, std::uint32_t{},
                                                      std::int64_t{}, std::uint64_t{}, float{}, double{});
}

TEST_F(Atomics, OneOnATargetWaitsUsesItUpAndCanSpanAList) {
  const std::array<std::uint32_t, 3> operands{1, 2, 3};
  std::array<std::uint32_t, 3> numbers{10, 20, 30};
  std::array<std::uint32_t, 3> old{};
  const Atomic add{.type = NumberType::u32,
                   .operands = std::as_bytes(std::span(operands)),
                   .fetched = std::as_writable_bytes(std::span(old))};
  ASSERT_TRUE(client->atomic(server.peer(), kTag, add, {.wait = true}));
  sim.run_for(1ms);
  const Bytes bytes = std::as_writable_bytes(std::span(numbers));
  ASSERT_TRUE(server->expose(std::array{bytes.first(5), bytes.subspan(5)},
                             {.peer = client.peer(), .access = Access::atomic, .tag = kTag}));
  EXPECT_EQ(next(server).length, 12U);
  expect_ok(client);
  EXPECT_EQ(old, (std::array<std::uint32_t, 3>{10, 20, 30}));
  EXPECT_EQ(numbers, (std::array<std::uint32_t, 3>{11, 22, 33}));
  EXPECT_EQ(outcome(client->atomic(server.peer(), kTag, add)), Status::no_target);
}

TEST_F(Atomics, FetchAndAddsOfManyPeersSumExactlyUnderTenPercentLoss) {
  sim.conditions = {.loss = 0.1, .duplication = 0.05, .reordering = 0.1};
  constexpr std::size_t kPeers = 16;
  std::vector<std::uint64_t> tickets(kPeers * 1000);
  std::size_t started = 0;
  std::size_t ended = 0;
  for (std::size_t count = 0; count < kPeers; ++count) {
    Host& host = sim.add_host();
    const auto add = [&] {
      if (started == tickets.size()) return;
      ASSERT_TRUE(
          host->atomic(server.peer(), key, Atomic::of<std::uint64_t>(AtomicOp::add, 1, &tickets[started++])));
    };
    host.on_completion = [&, add](const Completion& done) {
      EXPECT_EQ(done.status, Status::ok);
      ++ended;
      add();
    };
    for (int depth = 0; depth < 8; ++depth) add();
  }
  ASSERT_TRUE(sim.run_until([&] { return ended == tickets.size(); }));
  sim.run_for(1s);
  std::ranges::sort(tickets);
  for (std::size_t index = 0; index < tickets.size(); ++index) ASSERT_EQ(tickets[index], index);
  const std::byte* sum = memory.data();
  EXPECT_EQ(wire::take<std::uint64_t>(sum), tickets.size());
}

}  // namespace
}  // namespace tagwire::sim
