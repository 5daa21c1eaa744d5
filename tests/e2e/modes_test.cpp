// One suite for every mode, between two nodes on a real memif link.
#include <sys/mman.h>
#include <sys/wait.h>

#include <set>

#include "tests/e2e/every_mode.hpp"

namespace tagwire {
namespace {

constexpr std::array kModeNames{"Inline", "Cores", "Daemon", "DaemonShared"};
INSTANTIATE_TEST_SUITE_P(, EveryMode,
                         testing::Values(Mode::in_line, Mode::cores, Mode::daemon, Mode::daemon_shared),
                         [](const auto& each) { return kModeNames[each.index]; });

TEST_P(EveryMode, MessagesOfEverySizeArriveWithTheirTagsAndImmediates) {
  for (const std::size_t size : {0, 1, 64, 1400, 70'000, 3'000'000}) {
    const Bytes got = memory(first, size + 1);
    ASSERT_TRUE(server.receive(Tag{0x10}, got, {.ignore = 0xf, .context = 7}));
    ASSERT_TRUE(
        client.send(to_server, Tag{0x13}, filled(second, size, size), {.immediate = size, .context = 8}));
    const Completion done = next(server);
    EXPECT_EQ(std::tuple(done.status, done.kind, done.context, done.tag, done.length, done.immediate,
                         done.peer.address()),
              std::tuple(Status::ok, Kind::receive, 7U, Tag{0x13}, size, size, client.address()));
    EXPECT_TRUE(holds(got.first(size), size));
    EXPECT_EQ(got.back(), std::byte{0});
    EXPECT_EQ(next(client).context, 8U);
  }
  ASSERT_TRUE(client.send(to_server, filled(second, 100)));
  const Bytes start = memory(first, 16);
  ASSERT_TRUE(server.receive(start));
  EXPECT_EQ(next(server).status, Status::truncated);
  EXPECT_TRUE(holds(start));
  EXPECT_EQ(server.public_key(to_client), second.info().public_key);
  EXPECT_EQ(server.path(to_client).value().mtu, 1500U);
  EXPECT_GT(server.counters().at("data_packets_received"), 2000U);
}

TEST_P(EveryMode, TheTagOfAnAnyPeerTargetSaysNothingOfTheNext) {
  constexpr int kTargets = 1000;
  std::set<std::uint64_t> tags;
  std::array<int, 62> changes{};
  std::uint64_t last = 0;
  for (int count = 0; count < kTargets; ++count) {
    const auto tag = static_cast<std::uint64_t>(server.expose({}, {.peer = kAnyPeer}).tag());
    for (std::size_t bit = 0; bit < changes.size(); ++bit)
      changes[bit] += static_cast<int>(((tag ^ last) >> bit) & 1);
    tags.insert({last = tag, static_cast<std::uint64_t>(server.expose({}, {.peer = to_client}).tag())});
  }
  EXPECT_EQ(tags.size(), 2U * kTargets);
  EXPECT_GE(*tags.begin(), std::uint64_t{1} << 63) << "a caller's own tags are below that";
  for (const int count : changes) EXPECT_NEAR(count, kTargets / 2.0, 130) << "that is 8 standard deviations";

  ASSERT_TRUE(client.read(to_server, Tag{last + 1}, Bytes()));
  EXPECT_EQ(next(client).status, Status::no_target);
  ASSERT_TRUE(client.read(to_server, Tag{last}, Bytes()));
  EXPECT_EQ(next(client).status, Status::ok);
}

TEST_P(EveryMode, ListsOfAnyShapeMoveByTaggedRmaOnce) {
  const Bytes data = filled(second, 300'000);
  const Bytes got = memory(first, data.size());
  const std::array<Bytes, 3> list{got.first(7), {}, got.subspan(7)};
  const std::array<Bytes, 2> source{data.first(100'001), data.subspan(100'001)};
  const Target target = client.expose(source, {.peer = to_server, .timeout = 60s});
  connect();
  ASSERT_TRUE(target && server.read(to_client, target.tag(), list) && succeeds(server));
  EXPECT_TRUE(holds(got));
  const Completion done = next(client);
  EXPECT_EQ(std::tuple(done.status, done.kind, done.length),
            std::tuple(Status::ok, Kind::target, data.size()));
  ASSERT_TRUE(server.read(to_client, target.tag(), list));
  EXPECT_EQ(next(server).status, Status::no_target);
}

TEST_P(EveryMode, AStreamFillsOnlyWhatItWritesAndEndsWithItsCode) {
  const Bytes buffer = filled(second, 6000, 9);
  ASSERT_TRUE(client.expose(buffer, {.peer = to_server, .access = Access::write, .tag = Tag{5}}));
  for (const std::uint64_t offset : {2000, 4000})
    ASSERT_TRUE(server.write(to_client, Tag{5}, filled(first, 2000, offset),
                             {.offset = offset, .more = true, .wait = true}));
  ASSERT_TRUE(server.finish(to_client, Tag{5}, 42, {.fence = true}) && succeeds(server, 3));
  const Completion done = next(client);
  EXPECT_EQ(std::tuple(done.status, done.code, done.offset, done.length),
            std::tuple(Status::declined, 42U, 2000U, 4000U));
  EXPECT_TRUE(holds(buffer.first(2000), 9) && holds(buffer.subspan(2000, 2000), 2000) &&
              holds(buffer.last(2000), 4000));
}

TEST_P(EveryMode, AFinishAloneSucceedsOnlyWhereTheTargetAllowsIt) {
  const Bytes buffer = memory(second, 8);
  for (const auto& [access, code, status] :
       {std::tuple(Access::finish, 0U, Status::ok),
        std::tuple(Access::finish | Access::write, 0U, Status::ok),
        std::tuple(Access::finish, 5U, Status::declined), std::tuple(Access::all, 0U, Status::declined)}) {
    const Target target =
        client.expose(access == Access::finish ? Bytes() : buffer, {.peer = to_server, .access = access});
    ASSERT_TRUE(target && server.finish(to_client, target.tag(), code) && succeeds(server));
    const Completion done = next(client);
    EXPECT_EQ(std::tuple(done.status, done.code, done.length), std::tuple(status, code, 0U));
  }
  const Target target = client.expose(buffer, {.peer = to_server, .access = Access::finish});
  ASSERT_TRUE(server.write(to_client, target.tag(), memory(first, 8)));
  EXPECT_EQ(next(server).status, Status::access_denied);
  EXPECT_EQ(client.open_region(buffer, {.access = Access::finish}).status(), Status::invalid_argument);
}

// The owner makes no call but `path`, which orders its memory for ThreadSanitizer.
TEST_P(EveryMode, ARegionIsTheOwnersVeryMemoryWhileItIsAway) {
  const Bytes region = memory(first, 200'000);
  const Key key = server.open_region(region, {.access = Access::all}).key();
  const Bytes got = memory(second, region.size());
  for (std::uint64_t round = 1; round < 4; ++round) {
    std::ranges::copy(pattern(region.size(), round), region.begin());
    static_cast<void>(server.path(to_client));
    ASSERT_TRUE(client.read(to_server, key, got) && succeeds(client));
    EXPECT_TRUE(holds(got, round));
    ASSERT_TRUE(client.write(to_server, key, filled(second, 100'000, round + 9), {.offset = 100'000}) &&
                succeeds(client));
    static_cast<void>(server.path(to_client));
    EXPECT_TRUE(holds(region.first(100'000), round) && holds(region.last(100'000), round + 9));
  }
}

TEST_P(EveryMode, ReadsThatOverlapAWriteDoNotUndoIt) {
  const Bytes region = memory(first, 500'000);
  const Key key = server.open_region(region, {.access = Access::read_write}).key();
  const Bytes scrap = memory(second, region.size());
  connect();
  for (std::uint64_t round = 1; round < 6; ++round) {
    ASSERT_TRUE(client.write(to_server, key, filled(second, region.size(), round)));
    for (std::size_t read = 0; read < 4; ++read)
      ASSERT_TRUE(client.read(to_server, key, scrap.subspan(read * 100'000, 100'000)));
    ASSERT_TRUE(succeeds(client, 5));
    static_cast<void>(server.path(to_client));
    EXPECT_TRUE(holds(region, round));
  }
}

TEST_P(EveryMode, APeersAtomicsAndTheOwnersOwnAllCount) {
  auto& number = *reinterpret_cast<std::uint64_t*>(memory(first, 8).data());
  auto& fetched = *reinterpret_cast<std::uint64_t*>(memory(second, 8).data());
  const Key key = server.open_region(std::span(&number, 1), {.access = Access::atomic}).key();
  connect();
  for (int round = 0; round < 500; ++round) {
    ASSERT_TRUE(client.atomic(to_server, key, Atomic::of<std::uint64_t>(AtomicOp::add, 1)));
    std::atomic_ref(number) += 1000;
  }
  ASSERT_TRUE(succeeds(client, 500));
  ASSERT_TRUE(client.atomic(to_server, key, Atomic::compare_swap<std::uint64_t>(500'500, 3, &fetched),
                            {.immediate = 6}) &&
              succeeds(client));
  EXPECT_EQ(fetched, 500'500U);
  EXPECT_EQ(next(server).immediate, 6U);
  EXPECT_EQ(std::atomic_ref(number).load(), 3U);
}

TEST_P(EveryMode, ARevokedBufferIsNeverTouchedAgain) {
  const Bytes buffer = memory(first, 20'000'000);
  const Target target = server.expose(buffer, {.peer = to_client, .access = Access::write});
  connect();
  ASSERT_TRUE(client.write(to_server, target.tag(), filled(second, buffer.size())));
  while (server.counters().at("data_packets_received") < 20) client.poll({});
  const bool stopped = server.revoke(target);
  const Data before(buffer.begin(), buffer.end());
  EXPECT_EQ(next(server).status, stopped ? Status::revoked : Status::ok);
  EXPECT_EQ(next(client).status, stopped ? Status::revoked : Status::ok);
  EXPECT_TRUE(stopped ? std::ranges::equal(buffer, before) : holds(buffer));
  EXPECT_FALSE(server.revoke(target));

  ASSERT_TRUE(server.expose(buffer, {.peer = to_client, .timeout = 1ms}));
  EXPECT_EQ(next(server).status, Status::expired);
}

TEST_P(EveryMode, MessagesCanBePeekedAtClaimedAndPacked) {
  for (std::uint64_t index = 0; index < 5; ++index)
    ASSERT_TRUE(client.send(to_server, Tag{1}, filled(second, 100, index), {.immediate = index}));
  ASSERT_TRUE(succeeds(client, 5));
  EXPECT_FALSE(server.peek(Tag{2}));
  EXPECT_EQ(server.peek(Tag{1}).value().length, 100U);
  EXPECT_TRUE(server.discard(server.claim(Tag{1}).value()));
  const Message claimed = server.claim(Tag{1}).value();
  EXPECT_EQ(claimed.immediate, 1U);

  const Bytes many = memory(first, 1000);
  const Operation packing = server.receive_many(Tag{1}, many);
  // Its messages are still to be reaped, so either they are in place or the cancel says that it is too late.
  if (server.cancel(packing)) {
    EXPECT_TRUE(holds(many.subspan(200, 100), 4));
  }
  for (std::uint64_t index = 2; index < 5; ++index)
    EXPECT_TRUE(holds(many.subspan(next(server).offset, 100), index));
  const Completion release = next(server);
  EXPECT_EQ(std::tuple(release.kind, release.status, release.length),
            std::tuple(Kind::release, Status::cancelled, 300U));
  ASSERT_TRUE(server.receive(claimed, many) && succeeds(server));
  EXPECT_TRUE(holds(many.first(100), 1));
}

TEST_P(EveryMode, DurableWritesReadsAndCommitsReachAMappedFile) {
  const MappedFile file = first.map_file(on_disk / "file", 1 << 20);
  const Key key = server.open_region(file.bytes(), {.access = Access::write}).key();
  connect();
  ASSERT_TRUE(
      client.write(to_server, key, filled(second, 5000), {.level = Level::persistent, .notice = true}));
  EXPECT_EQ(next(client).kind, Kind::notice);
  ASSERT_TRUE(succeeds(client));
  ASSERT_TRUE(client.write(to_server, key, filled(second, 90'000, 2), {.offset = 5000}));
  ASSERT_TRUE(client.commit(to_server, key, std::array{Range{0, 95'000}}) && succeeds(client, 2));

  // The target's owner asks for the level, and the reader gives it while it is away.
  const Target target =
      client.expose(filled(second, 8000, 3), {.peer = to_server, .level = Level::persistent});

  ASSERT_TRUE(server.read(to_client, target.tag(), file.bytes().last(8000)) && succeeds(client));
  static_cast<void>(server.path(to_client));
  EXPECT_TRUE(holds(file.bytes().first(5000)) && holds(file.bytes().subspan(5000, 90'000), 2) &&
              holds(file.bytes().last(8000), 3));
  ASSERT_TRUE(succeeds(server));

  const Key volatile_key = server.open_region(memory(first, 8), {.access = Access::write}).key();
  ASSERT_TRUE(client.write(to_server, volatile_key, memory(second, 8), {.level = Level::persistent}));
  EXPECT_EQ(next(client).status, Status::not_supported);
}

TEST_P(EveryMode, AReadOfARegionSeesAMessageThatHasArrivedInItAndIsNotReaped) {
  const Bytes region = memory(first, 100);
  const Key key = server.open_region(region).key();
  ASSERT_TRUE(server.receive(region));
  static_cast<void>(server.path(to_client));
  ASSERT_TRUE(client.send(to_server, filled(second, 100), {.level = Level::visible}) && succeeds(client));
  const Bytes got = memory(second, 100);
  ASSERT_TRUE(client.read(to_server, key, got) && succeeds(client));
  EXPECT_TRUE(holds(got));
}

TEST_P(EveryMode, AFencedSendCarriesWhatTheReadBeforeItFetched) {
  const Key key = server.open_region(filled(first, 100)).key();
  const Bytes got = memory(first, 100);
  ASSERT_TRUE(server.receive(got));
  const Bytes relay = memory(second, 100);
  ASSERT_TRUE(client.read(to_server, key, relay) && client.send(to_server, relay, {.fence = true}));
  ASSERT_TRUE(succeeds(server));
  EXPECT_TRUE(holds(got));
}

TEST_P(EveryMode, AFenceHoldsForAListWithASharedPartAndAfterItsOwnCompletion) {
  const Bytes got = memory(first, 100);
  Data head(10);
  const SharedBuffer rest = second.allocate(90);
  const std::array<Bytes, 2> list{Bytes(head), rest.bytes()};
  ASSERT_TRUE(server.receive(Tag{1}, got.first(10)) && server.receive(Tag{2}, got.subspan(10)));
  // The read waits for a target that is not there yet.
  ASSERT_TRUE(client.read(to_server, Tag{9}, std::span(list), {.wait = true}));
  ASSERT_TRUE(client.send(to_server, {}, {.level = Level::reusable, .fence = true}) && succeeds(client));
  ASSERT_TRUE(client.send(to_server, Tag{1}, head) && client.send(to_server, Tag{2}, rest.bytes()));
  ASSERT_TRUE(server.expose(filled(first, 100), {.peer = to_client, .access = Access::read, .tag = Tag{9}}));
  ASSERT_TRUE(succeeds(server, 3) && succeeds(client, 3));
  EXPECT_TRUE(holds(got));
}

TEST_P(EveryMode, AFencedListOfAnOrdinaryHeaderAndASharedBufferCarriesWhatWasRead) {
  const Bytes got = memory(first, 110);
  const Data header = pattern(10, 2);
  const SharedBuffer relay = second.allocate(100);
  ASSERT_TRUE(server.receive(got));
  ASSERT_TRUE(client.read(to_server, Tag{9}, relay.bytes(), {.wait = true}));
  ASSERT_TRUE(client.send(to_server, std::array<ConstBytes, 2>{header, relay.bytes()}, {.fence = true}));
  ASSERT_TRUE(server.expose(filled(first, 100), {.peer = to_client, .tag = Tag{9}}) && succeeds(server, 2));
  ASSERT_TRUE(succeeds(client, 2));
  EXPECT_TRUE(holds(got.first(10), 2) && holds(got.subspan(10)));
}

TEST_P(EveryMode, FreeingAnEndpointDoesNotReadTheSourcesBehindItsFences) {
  constexpr std::size_t kPage = 4096;
  void* const page = mmap(nullptr, kPage, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const ConstBytes source(static_cast<std::byte*>(page), 100);
  {
    Endpoint sender = second.endpoint({.max_operations = 16, .max_peers = 2, .linger = 0s});
    // No receive matches the first, so the fence holds.
    ASSERT_TRUE(sender.send(to_server, {}, {.level = Level::visible}));
    ASSERT_TRUE(sender.send(to_server, source, {.level = Level::reusable, .fence = true}));
    ASSERT_TRUE(sender.send(to_server, source, {.level = Level::reusable}));
    ASSERT_EQ(mprotect(page, kPage, PROT_NONE), 0);
  }
  munmap(page, kPage);
}

TEST_P(EveryMode, ABufferThatCannotBeMemoryIsRefused) {
  const Bytes real = memory(second, 8);
  constexpr std::size_t kAll = ~std::size_t{0};
  std::byte* const null = nullptr;
  for (const Bytes wrong : {Bytes(null, kAll - 1), Bytes(null, 8), Bytes(real.data(), kAll / 2)}) {
    for (const std::vector<Bytes>& list : {std::vector{wrong}, std::vector{real, wrong}}) {
      EXPECT_EQ(client.open_region(list, {.access = Access::all}).status(), Status::invalid_argument);
      EXPECT_EQ(client.expose(list, {.peer = to_server}).status(), Status::invalid_argument);
      EXPECT_EQ(client.receive(list).status(), Status::invalid_argument);
      EXPECT_EQ(client.read(to_server, Tag{}, list).status(), Status::invalid_argument);
    }
    EXPECT_EQ(client.receive_many(wrong).status(), Status::invalid_argument);
    EXPECT_EQ(client.send(to_server, wrong).status(), Status::invalid_argument);
    EXPECT_EQ(client.write(to_server, Tag{}, wrong).status(), Status::invalid_argument);
  }
}

TEST_P(EveryMode, TheDescriptorMayBeAskedForAfterTheLastPoll) {
  ASSERT_TRUE(server.receive({}));
  Completion done;
  ASSERT_EQ(server.poll({&done, 1}), 0U);
  const int descriptor = server.descriptor();
  ASSERT_TRUE(client.send(to_server, {}) && succeeds(client));
  EXPECT_TRUE(readable(descriptor, 60000));
}

TEST_P(EveryMode, WrongCallsAreRefusedAtOnce) {
  const Bytes buffer = memory(second, 8);
  EXPECT_EQ(client.send(kAnyPeer, buffer).status(), Status::invalid_argument);
  EXPECT_EQ(client.send(to_server, std::vector<ConstBytes>(65, buffer)).status(), Status::invalid_argument);
  EXPECT_EQ(client.send(to_server, buffer, {.level = Level::persistent}).status(), Status::not_supported);
  EXPECT_EQ(client.read(to_server, Tag{}, buffer, {.level = Level::persistent}).status(),
            Status::not_supported);
  EXPECT_EQ(client.write(to_server, Key{}, buffer, {.more = true}).status(), Status::invalid_argument);
  EXPECT_EQ(client.expose(buffer, {}).status(), Status::invalid_argument);
  EXPECT_EQ(client.expose(ConstBytes(buffer), {.peer = kAnyPeer, .access = Access::write}).status(),
            Status::invalid_argument);
  EXPECT_EQ(client.atomic(to_server, Tag{}, Atomic::of(AtomicOp::bit_or, 1.0)).status(),
            Status::invalid_argument);
  EXPECT_EQ(client.commit(to_server, Key{}, {}).status(), Status::invalid_argument);
  EXPECT_EQ(client.receive_many({}).status(), Status::invalid_argument);
  EXPECT_THROW(first.endpoint({.port = server.address().port}), Error);
  EXPECT_THROW(first.endpoint({.max_operations = 0}), Error);
  EXPECT_THROW(first.endpoint({.core = 2}), Error);

  Endpoint small = second.endpoint({.max_operations = 2, .linger = 0s});
  ASSERT_TRUE(small.receive({}) && small.receive({}));
  EXPECT_EQ(small.receive({}).status(), Status::try_again);
}

// More than a peer takes at once, and than any queue holds.
TEST_P(EveryMode, AFloodOfSendsKeepsItsOrderAndHoldsUpNoRma) {
  Endpoint stingy = first.endpoint({.unexpected_bytes = 0, .linger = 0s});
  const Key stingy_key = stingy.open_region(memory(first, 8)).key();

  const Peer peer(stingy.address());
  std::uint64_t sent = 0;
  ASSERT_TRUE(client.read(peer, stingy_key, memory(second, 8)) && succeeds(client));
  while (sent < 20'000 && client.send(peer, {}, {.level = Level::visible, .immediate = sent})) ++sent;
  EXPECT_GE(sent, 16'384U);
  ASSERT_TRUE(client.read(peer, stingy_key, memory(second, 8)));
  EXPECT_EQ(next(client).kind, Kind::read);

  for (std::uint64_t number = 0; number < sent; ++number)
    ASSERT_TRUE(stingy.receive({}, {.context = number}));
  for (std::uint64_t count = 0; count < sent; ++count) {
    const Completion done = next(stingy);
    ASSERT_EQ(done.immediate, done.context);
  }
  EXPECT_TRUE(succeeds(client, sent));
}

TEST_P(EveryMode, EveryCompletionCanBePolledAfterClose) {
  for (int count = 0; count < 3000; ++count) ASSERT_TRUE(server.receive({}, {.context = 3}));
  Completion done;
  EXPECT_EQ(server.wait({&done, 1}, 1ms), 0U);
  server.close();
  int reaped = 0;
  for (; server.poll({&done, 1}) > 0; ++reaped)
    ASSERT_EQ(std::pair(done.status, done.context), std::pair(Status::cancelled, std::uint64_t{3}));
  EXPECT_EQ(reaped, 3000);
  EXPECT_EQ(server.receive({}).status(), Status::closed);
}

TEST_P(EveryMode, TheDescriptorIsReadableExactlyWhileCompletionsWait) {
  const int descriptor = server.descriptor();
  const Bytes buffer = memory(first, 8);
  Completion done;
  for (int round = 0; round < 20; ++round) {
    ASSERT_TRUE(server.expose(buffer, {.peer = kAnyPeer, .access = Access::write, .tag = Tag{1}}));
    ASSERT_EQ(server.poll({&done, 1}), 0U);
    EXPECT_FALSE(readable(descriptor, 0));
    ASSERT_TRUE(client.write(to_server, Tag{1}, {}, {.wait = true}));
    ASSERT_TRUE(readable(descriptor, 60000));
    ASSERT_EQ(server.poll({&done, 1}), 1U);
    EXPECT_TRUE(succeeds(client));
  }
}

TEST_P(EveryMode, EndpointsOnEveryCoreReachEachOtherAndTheOtherNode) {
  Endpoint neighbour = first.endpoint({.linger = 0s, .core = 0});
  for (Endpoint* from : {&server, &neighbour, &client}) {
    for (Endpoint* to : {&server, &neighbour, &client}) {
      const Bytes got = memory(to == &client ? second : first, 100'000);
      ASSERT_TRUE(to->receive(got) &&
                  from->send(Peer(to->address()), filled(from == &client ? second : first, got.size())));
      EXPECT_TRUE(succeeds(*from) && succeeds(*to) && holds(got));
    }
  }
  if (first.info().steering == "kernel") return;
  const bool handing = GetParam() != Mode::in_line;
  EXPECT_EQ(first.info().steering, handing ? "software" : "none");
  EXPECT_EQ(first.counters().at("frames_handed_off") > 0, handing);
  EXPECT_EQ(second.counters().at("frames_handed_off"), 0U);
}

TEST_P(EveryMode, AForkedChildsHandlesDoNothing) {
  SharedBuffer buffer = second.allocate(8);
  buffer.bytes()[0] = std::byte{1};
  connect();
  const pid_t child = fork();
  if (child == 0) {
    const bool inert = client.send(to_server, {}).status() == Status::closed && client.poll({}) == 0;
    buffer = {};
    {
      const Endpoint gone = std::move(client);
    }
    _exit(inert ? 0 : 1);
  }
  int status = 1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(buffer.bytes()[0], std::byte{1});
  connect();
}

}  // namespace
}  // namespace tagwire
