// Tests persistent operations in the simulator, with failed flushes and power cuts.
#include "tests/sim/pair.hpp"

namespace tagwire::sim {
namespace {

constexpr RmaOptions kDurably{.level = Level::persistent};

class Persistence : public Pair {
 protected:
  [[nodiscard]] bool durable() const { return std::equal(data.begin(), data.end(), disk.durable.begin()); }

  // Packets from now on, by their senders.
  void record() {
    connect();
    sim.filter = [this](const Packet& packet) {
      return trace += packet.from == client.first ? 'c' : 's', true;
    };
  }

  const Data data = pattern(1000);
  ForgetfulMapping& disk = server.add_mapping(1 << 20);
  Bytes file = disk.bytes();
  Key key = server->open_region(file, {.access = Access::all}).key();
  std::string trace;
};

TEST_F(Persistence, ADurableWriteIsOneRoundTrip) {
  record();
  ASSERT_TRUE(client->write(server.peer(), key, data, kDurably));
  expect_ok(client);
  EXPECT_TRUE(durable());
  EXPECT_EQ(trace.substr(0, 2), "cs");
  EXPECT_EQ(std::ranges::count(trace, 's'), 1);
}

TEST_F(Persistence, WritesAndTheirCommitAreOneRoundTripAndOneFlush) {
  record();
  for (const std::size_t offset : {0, 500})
    ASSERT_TRUE(client->write(server.peer(), key, std::span(data).subspan(offset, 500), {.offset = offset}));
  ASSERT_TRUE(client->commit(server.peer(), key, std::array{Range{0, 500}, Range{500, 500}}));
  expect_ok(client, 2);
  EXPECT_FALSE(durable());
  EXPECT_EQ(next(client).kind, Kind::commit);
  EXPECT_TRUE(durable());
  EXPECT_EQ(disk.flushes, 1);
  EXPECT_EQ(server->stats().data_packets_received.value(), 2U) << "the greeting, and all three in one";
}

TEST_F(Persistence, ARegionThatStartsAtAnOffsetIsWrittenAndCommittedByThatCount) {
  constexpr std::uint64_t kStart = 0x7f0000001000;
  const Key moved = server->open_region(file, {.access = Access::write, .offset = kStart}).key();
  ASSERT_TRUE(client->write(server.peer(), moved, data, {.offset = kStart}));
  expect_ok(client, 1);
  for (const Range outside : {Range{0, 8}, Range{kStart - 1, 8}, Range{kStart + file.size(), 1}}) {
    ASSERT_TRUE(client->commit(server.peer(), moved, std::array{Range{kStart, data.size()}, outside}));
    EXPECT_EQ(next(client).status, Status::out_of_bounds);
  }
  EXPECT_FALSE(durable());
  ASSERT_TRUE(
      client->commit(server.peer(), moved, std::array{Range{kStart + 9, data.size() - 9}, Range{kStart, 9}}));
  expect_ok(client, 1);
  EXPECT_TRUE(durable());
}

TEST_F(Persistence, AWriteCanSayWhenItIsVisibleAndWhenItIsPersistent) {
  server.flush_time = 5ms;
  ASSERT_TRUE(client->write(server.peer(), key, data, {.level = Level::persistent, .notice = true}));
  EXPECT_EQ(next(client).kind, Kind::notice);
  EXPECT_TRUE(std::equal(data.begin(), data.end(), file.begin()) && !durable());
  EXPECT_EQ(next(client).kind, Kind::write);
  EXPECT_TRUE(durable());
  EXPECT_EQ(client->write(server.peer(), key, data, {.notice = true}).status(), Status::invalid_argument);
}

TEST_F(Persistence, AReadTargetCompletesOnlyOnceTheReadersCopyIsDurable) {
  server.flush_time = 5ms;
  const Tag tag = client->expose(data, {.peer = server.peer(), .level = Level::persistent}).tag();
  ASSERT_TRUE(server->read(client.peer(), tag, file.first(data.size())));
  expect_ok(client);
  EXPECT_TRUE(durable());
}

TEST_F(Persistence, VolatileMemoryIsAnErrorAndNeverADowngrade) {
  Data memory(data.size());
  const Tag tag = server->expose(memory, {.peer = client.peer(), .access = Access::write}).tag();
  ASSERT_TRUE(client->write(server.peer(), tag, data, kDurably));
  ASSERT_TRUE(client->commit(server.peer(), server->open_region(memory).key(), std::array{Range{0, 1}}));
  EXPECT_EQ(next(client).status, Status::not_supported);
  EXPECT_EQ(next(client).status, Status::not_supported);
  EXPECT_EQ(client->read(server.peer(), key, memory, kDurably).status(), Status::not_supported);
  EXPECT_EQ(client->send(server.peer(), kTag, data, {.level = Level::persistent}).status(),
            Status::not_supported);
  EXPECT_EQ(client->expose(memory, {.peer = kAnyPeer, .access = Access::write, .level = Level::persistent})
                .status(),
            Status::not_supported);
  EXPECT_TRUE(same(memory, Data(data.size())));

  ASSERT_TRUE(server->read(
      client.peer(), client->expose(data, {.peer = kAnyPeer, .level = Level::persistent}).tag(), memory));
  EXPECT_EQ(next(server).status, Status::not_supported);
  EXPECT_EQ(next(client).status, Status::not_supported);
  ASSERT_TRUE(client->commit(server.peer(), key, std::array{Range{1, ~std::uint64_t{0}}}));
  EXPECT_EQ(next(client).status, Status::out_of_bounds);
}

TEST_F(Persistence, AFailedFlushTellsBothSidesAndTheMediumStaysFailed) {
  disk.broken = true;
  ASSERT_TRUE(client->write(server.peer(),
                            server->expose(file, {.peer = kAnyPeer, .access = Access::write}).tag(), data,
                            kDurably));
  EXPECT_EQ(next(client).status, Status::flush_failed);
  EXPECT_EQ(next(server).status, Status::flush_failed);
  disk.broken = false;
  ASSERT_TRUE(server->read(client.peer(),
                           client->expose(data, {.peer = kAnyPeer, .level = Level::persistent}).tag(),
                           file.first(1000)));
  EXPECT_EQ(next(client).status, Status::flush_failed);
}

TEST_F(Persistence, CommitsThatFindNoRoomToFlushFailOneByOne) {
  server.flush_time = 1h;
  std::vector<Bytes> list(kMaxSegments);
  for (std::size_t index = 0; index < list.size(); ++index) list[index] = file.subspan(index * 1000, 1000);
  const Key pieces = server->open_region(list, {.access = Access::write}).key();
  const std::vector<Range> ranges(kMaxCommitRanges, {0, 64000});
  const Data many = pattern(64000);
  for (int count = 0; count < 300; ++count) ASSERT_TRUE(client->commit(server.peer(), pieces, ranges));
  sim.run_for(10ms);
  client.completions.clear();
  sim.conditions.reordering = 0.5;
  ASSERT_TRUE(client->write(server.peer(), pieces, many));
  for (int count = 0; count < 3; ++count) ASSERT_TRUE(client->commit(server.peer(), pieces, ranges));
  sim.run_for(10ms);
  EXPECT_EQ(std::ranges::count(client.completions, Status::flush_failed, &Completion::status), 3);
}

// Each job fills a stretch of the file in one of the ways that promise persistence.
class Crash {
 public:
  explicit Crash(std::uint64_t seed) : sim_(seed) {
    sim_.conditions = {
        .loss = 0.02 * static_cast<double>(sim_.below(6)), .duplication = 0.02, .reordering = 0.1};
    server_.flush_time = Duration(sim_.below(500'000));
    client_.on_completion = [this](const Completion& done) {
      if (done.status == Status::ok && done.context != kNoPromise && done.kind != Kind::notice)
        promised_.push_back(done.context);
    };
  }

  // Returns how many promises it checked, and whether unflushed data was lost.
  std::pair<std::size_t, bool> run() {
    const std::size_t cut_at = sim_.below(kJobs);
    for (std::size_t job = 0; job <= cut_at; ++job) {
      start(job);
      sim_.run_for(Duration(sim_.below(200'000)));
    }
    Simulator::kill(server_);
    const bool lost = !std::ranges::equal(disk_.bytes(), disk_.durable);
    disk_.cut_power();
    sim_.run_for(1ms);
    for (const std::size_t job : promised_)
      EXPECT_EQ(std::memcmp(&disk_.bytes()[job * kStretch], data_[job].data(), data_[job].size()), 0)
          << "job " << job;
    return {promised_.size(), lost};
  }

 private:
  static constexpr std::size_t kJobs = 30;
  static constexpr std::size_t kStretch = 20000;
  static constexpr std::uint64_t kNoPromise = kJobs;

  void start(std::size_t job) {
    const std::size_t way = sim_.below(5);
    const Data& data = data_[job] = pattern(way == 4 ? 8 : 1 + sim_.below(kStretch), job);
    const std::uint64_t offset = job * kStretch;
    const Bytes place = disk_.bytes().subspan(offset, data.size());
    const RmaOptions options{.offset = offset, .level = Level::persistent, .context = job};
    const Peer to = server_.peer();
    if (way == 0) {
      ASSERT_TRUE(client_->write(
          to, key_, data,
          {.offset = offset, .level = Level::persistent, .notice = sim_.chance(0.5), .context = job}));
    } else if (way == 1) {
      ASSERT_TRUE(client_->write(to, key_, data, {.offset = offset, .context = kNoPromise}));
      ASSERT_TRUE(client_->commit(to, key_, std::array{Range{offset, data.size()}}, {.context = job}));
    } else if (way == 2) {
      const Tag tag =
          server_->expose(place, {.peer = kAnyPeer, .access = Access::write, .level = Level::persistent})
              .tag();
      ASSERT_TRUE(client_->write(to, tag, data, {.context = job}));
    } else if (way == 3) {
      const Tag tag = client_->expose(data, {.peer = to, .level = Level::persistent, .context = job}).tag();
      ASSERT_TRUE(server_->read(client_.peer(), tag, place));
    } else {
      ASSERT_TRUE(client_->atomic(to, key_, {.operands = data}, options));
    }
  }

  Simulator sim_;
  Host& client_ = sim_.add_host();
  Host& server_ = sim_.add_host();
  ForgetfulMapping& disk_ = server_.add_mapping(kJobs * kStretch);
  Key key_ = server_->open_region(disk_.bytes(), {.access = Access::all}).key();
  std::array<Data, kJobs> data_;
  std::vector<std::size_t> promised_;
};

TEST(PowerCut, NothingThatWasReportedPersistentIsLost) {
  const std::uint64_t seeds = setting("TAGWIRE_SEEDS", 1000);
  std::size_t promises = 0;
  std::size_t cuts_that_lost_data = 0;
  for (std::uint64_t seed = 1; seed <= seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const auto [promised, lost] = Crash(seed).run();
    promises += promised;
    cuts_that_lost_data += lost ? 1 : 0;
  }
  EXPECT_GT(promises, 3 * seeds);
  EXPECT_GT(cuts_that_lost_data, seeds / 3);
}

}  // namespace
}  // namespace tagwire::sim
