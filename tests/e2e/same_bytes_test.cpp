// Orderings, long transfers, deadlines and a program's own pools, which must be the same in every mode.
#include <fcntl.h>
#include <sys/mman.h>

#include "tests/e2e/every_mode.hpp"

namespace tagwire {
namespace {

constexpr EndpointOptions kSmall{
    .max_operations = 64, .max_peers = 4, .unexpected_bytes = 1 << 20, .linger = 0s};

// The peer sends a message into memory that is also a region, reads the region, and writes it.
TEST_P(EveryMode, AVisibleMessageIsInMemoryForARegionOfAnotherEndpointAndBehindABacklog) {
  connect();
  Endpoint other = first.endpoint(kSmall);
  for (Endpoint* owner : {&other, &server}) {
    const Bytes place = memory(first, 100);
    const Key key = owner->open_region(place, {.access = Access::read_write}).key();
    const Peer to_owner(owner->address());
    constexpr std::size_t kBacklog = 1100;
    for (std::size_t count = 0; count < kBacklog; ++count)
      ASSERT_TRUE(server.receive(Tag{1}, {}) &&
                  client.send(to_server, Tag{1}, {}, {.level = Level::visible}));
    ASSERT_TRUE(succeeds(client, kBacklog) && server.receive(Tag{2}, place));

    const Bytes got = memory(second, 100);
    ASSERT_TRUE(client.send(to_server, Tag{2}, filled(second, 100, 1), {.level = Level::visible}) &&
                succeeds(client));
    ASSERT_TRUE(client.read(to_owner, key, got) && succeeds(client));
    EXPECT_TRUE(holds(got, 1));
    ASSERT_TRUE(client.write(to_owner, key, filled(second, 100, 2)) && succeeds(client));
    ASSERT_TRUE(succeeds(server, kBacklog + 1));
    EXPECT_TRUE(holds(place, 2));
  }
}

TEST_P(EveryMode, AFenceLiftsOnlyWhenTheReadBeforeItIsInMemory) {
  Endpoint other = second.endpoint(kSmall);
  const Bytes relay = memory(second, 3000);
  const Key relay_key = other.open_region(relay).key();
  const Key source_key = server.open_region(filled(first, 3000)).key();
  ASSERT_TRUE(server.receive({}));
  ASSERT_TRUE(client.read(to_server, source_key, relay) && client.send(to_server, {}, {.fence = true}));
  ASSERT_TRUE(succeeds(server));
  const Bytes got = memory(first, 3000);
  ASSERT_TRUE(server.read(Peer(other.address()), relay_key, got) && succeeds(server));
  EXPECT_TRUE(holds(got));
}

// They are longer than the windows that a daemon copies through, and neither program polls meanwhile.
TEST_P(EveryMode, LongTransfersGoBothWaysAtOnceWhileTheProgramsAreAway) {
  constexpr std::size_t kSize = 20 << 20;
  const Bytes written = memory(first, kSize);
  const Bytes fetched = memory(second, kSize);
  const Bytes received = memory(second, kSize);
  const Key key = server.open_region(written, {.access = Access::write}).key();
  const Tag tag = server.expose(filled(first, kSize, 2), {.peer = to_client}).tag();
  const int ready = client.descriptor();
  ASSERT_TRUE(client.receive(received) && server.send(to_client, filled(first, kSize, 3)));
  ASSERT_TRUE(client.write(to_server, key, filled(second, kSize, 1)) && client.read(to_server, tag, fetched));
  ASSERT_TRUE(readable(ready, 60000));
  ASSERT_TRUE(succeeds(client, 3) && succeeds(server, 2));
  EXPECT_TRUE(holds(written, 1) && holds(fetched, 2) && holds(received, 3));
}

TEST_P(EveryMode, MoreMasksThanAreIndexedStillMatchInOrderAmongThousands) {
  constexpr std::uint64_t kCount = 4000;
  const auto options = [](std::uint64_t index) {
    return ReceiveOptions{.ignore = (1 + index) << 32, .context = index};
  };
  const auto each_got_its_own = [&] {
    for (std::uint64_t count = 0; count < kCount; ++count) {
      const Completion done = next(server);
      ASSERT_EQ(std::pair(done.status, done.tag), std::pair(Status::ok, Tag{done.context}));
    }
  };
  const auto send = [&](std::uint64_t tag) {
    while (client.send(to_server, Tag{tag}, {}).status() == Status::try_again) client.poll({});
  };
  for (std::uint64_t index = 0; index < kCount; ++index)
    ASSERT_TRUE(server.receive(Tag{index}, {}, options(index)));
  for (std::uint64_t index = kCount; index-- > 0;) send(index);
  ASSERT_TRUE(succeeds(client, kCount));
  each_got_its_own();

  for (std::uint64_t index = 0; index < kCount; ++index) send(index);
  while (!server.peek(Tag{kCount - 1})) client.poll({});
  for (std::uint64_t index = kCount; index-- > 0;)
    ASSERT_TRUE(server.receive(Tag{index}, {}, options(index)));
  each_got_its_own();
}

TEST_P(EveryMode, AnOperationPastItsTimeoutExpiresAndSaysWhetherItMayHaveActed) {
  connect();
  const Bytes data = filled(second, 8);
  const std::uint64_t one = 1;
  const RmaOptions waits{.wait = true, .timeout = 20ms};
  const auto outcome = [&](const Operation& posted) {
    const Completion done = posted ? next(client) : Completion{.status = posted.status()};
    return std::pair(done.status, done.effect);
  };
  const auto sent = std::pair(Status::expired, Effect::possible);
  EXPECT_EQ(outcome(client.send(to_server, Tag{1}, data, {.level = Level::visible, .timeout = 20ms})), sent);
  EXPECT_EQ(outcome(client.write(to_server, Tag{2}, data, waits)), sent);
  EXPECT_EQ(outcome(client.read(to_server, Tag{2}, data, waits)), sent);
  EXPECT_EQ(outcome(client.atomic(to_server, Tag{2}, Atomic::of(AtomicOp::add, one), waits)), sent);

  const Operation gate = client.write(to_server, Tag{3}, data, {.wait = true});
  EXPECT_EQ(outcome(client.send(to_server, Tag{4}, data, {.fence = true, .timeout = 20ms})),
            std::pair(Status::expired, Effect::none));
  ASSERT_TRUE(client.cancel(gate) && next(client).status == Status::cancelled);

  // Nothing that has expired is still waiting for the target, and a timeout that is met does nothing.
  const Bytes place = memory(first, 8);
  const Key key = server.open_region({}).key();
  ASSERT_TRUE(client.read(to_server, key, {}) && succeeds(client));
  ASSERT_TRUE(server.expose(place, {.peer = to_client, .access = Access::all, .tag = Tag{2}}));
  EXPECT_EQ(outcome(client.write(to_server, Tag{2}, filled(second, 8, 2), {.timeout = 60s})),
            std::pair(Status::ok, Effect::complete));
  EXPECT_TRUE(succeeds(server) && holds(place, 2) && !server.peek(Tag{4}));
  EXPECT_EQ(client.send(to_server, data, {.timeout = -1ns}).status(), Status::invalid_argument);
}

TEST_P(EveryMode, AProgramsOwnPoolCanBeSharedIfItIsSealedAndReallyMapped) {
  constexpr std::size_t kSize = 1 << 20;
  const pmd_glue::UniqueFd file(memfd_create("pool", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  ASSERT_EQ(ftruncate(file.get(), 2 * kSize), 0);
  const auto mapping = ipc::map_shared(file.get(), {kSize, kSize});
  const Bytes pool(mapping.get(), kSize);
  EXPECT_THROW(first.share(pool, file.get(), kSize), Error) << "it can shrink";
  ASSERT_EQ(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK), 0);
  EXPECT_THROW(first.share(pool, file.get(), 0), Error) << "the offset is wrong";
  EXPECT_THROW(first.share(pool, -1, kSize), Error);
  Data own(kSize);
  EXPECT_THROW(first.share(own, file.get(), kSize), Error);

  const Bytes part = pool.subspan(100, 200'000);
  for (std::uint64_t seed = 1; seed <= 2; ++seed) {
    const SharedBuffer lent = first.share(part, file.get(), kSize + 100);
    ASSERT_TRUE(server.receive(lent.bytes()) && client.send(to_server, filled(second, part.size(), seed)));
    ASSERT_TRUE(succeeds(client) && succeeds(server));
    EXPECT_TRUE(holds(part, seed));
  }
}

}  // namespace
}  // namespace tagwire
