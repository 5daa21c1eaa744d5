// The store's index, histories and records, and the front that it shares with volumes.
#include <gtest/gtest.h>

#include "apps/service/intake.hpp"
#include "apps/store/codec.hpp"
#include "apps/store/record.hpp"
#include "apps/store/server/index.hpp"
#include "tests/scratch_folder.hpp"
#include "tests/store/cluster.hpp"

namespace tagwire::store {
namespace {

TEST(StoreIndex, ForgetsTheOldestRemovalsPastItsLimitAndNoObject) {
  const ScratchFolder folder;
  Index index(folder / "index", /*most_removals=*/100);
  index.write("object", {.copies = {Copy{.version = {.id = 1}}}});
  for (std::int64_t time = 1; time <= 101; ++time) {
    index.write(std::to_string(time), {.removed = time});
    index.commit();
    EXPECT_EQ(index.has("1"), time <= 100);
  }
  EXPECT_FALSE(index.has("26"));
  EXPECT_TRUE(index.has("27") && index.has("101") && index.has("object"));
}

TEST(StoreHistory, ForgettingMarksCoversLessAndNeverMore) {
  History history;
  for (std::int64_t run = 2; run <= 100; ++run) history.add(Mark{static_cast<std::uint64_t>(run), run * 10});
  history.trim(History::kMostStored);
  EXPECT_EQ(history.size(), History::kMostStored);
  EXPECT_TRUE(history.covers({.id = 500, .stamp = {100, 1000}}));
  EXPECT_FALSE(history.covers({.id = 500, .stamp = {100, 1001}}));
  EXPECT_FALSE(history.covers({.id = 500, .stamp = {2, 20}}));
  EXPECT_TRUE(history.may_have_forgotten({.id = 500, .stamp = {2, 20}, .time = 20}));
}

TEST(StoreRecords, AChunkThatIsCutOrAlteredAnywhereIsRefusedOrStaysInside) {
  std::vector<std::byte> chunk(kChunk);
  RecordWriter out(chunk);
  Record record{Verb::put, 0, "name",
                Record::About{{.id = 7, .facts = {.acl = "acl", .attributes = "more"}}}};
  record.about->replaced.add(Mark{1, 2});
  record.piece = {5, std::as_bytes(std::span("data"))};
  out.add(record);
  ASSERT_EQ(out.size(), record.weight() + record.piece.data.size());
  chunk.resize(out.size());
  EXPECT_TRUE(read_records(
      chunk, [&](const Record& read) { EXPECT_EQ(encode(*read.about), encode(*record.about)); }));
  for (std::size_t at = 1; at < chunk.size(); ++at) {
    EXPECT_FALSE(read_records(std::span(chunk).first(at), [](const Record&) {}));
    std::vector altered = chunk;
    altered[at] = std::byte{0xff};
    read_records(altered, [&](const Record& read) {
      EXPECT_LE(read.weight() + read.piece.data.size(), chunk.size());
    });
  }
}

TEST(StoreAdders, NothingThatOneChoosesCanCoverAnotherVersion) {
  const ScratchFolder scratch;
  const model::Site site(scratch / "site", {});
  Folder& folder = *site.folder();
  const std::uint64_t run = folder.greeting().run;
  Record::About about{{.id = run, .time = INT64_MAX, .facts = {.mode = S_IFDIR | 0755}}, {}};
  about.replaced.add(Mark{run + 1, INT64_MAX});
  Commit commit(folder);
  for (const char* name : {"a", "a/"}) commit.add({Verb::put, 0, name, about});
  commit.add({Verb::put, Record::kRepair, "b", about});
  commit.publish(/*adds_only=*/true);
  for (const char* name : {"a", "a/"}) {
    const Entry entry = folder.find(name).entry;
    ASSERT_EQ(entry.copies.size(), 1U);
    EXPECT_NE(entry.copies[0].version.id, run);
    EXPECT_LE(entry.copies[0].version.time, wall_clock());
    EXPECT_EQ(entry.replaced.size(), 0U);
  }
  EXPECT_EQ(commit.changes().back().fault.problem, Problem::forbidden);
}

TEST(ServiceIntake, ABufferThatCouldNotBePostedIsPostedLater) {
  Node node = Node::open({.link = "udp", .address = "127.0.0.1", .security = Security::none});
  service::Members members;
  Endpoint& endpoint = members.all.emplace_back(node.endpoint({.max_operations = 16}));
  Endpoint client = node.endpoint();
  std::vector<Operation> others;
  while (const Operation other = endpoint.receive(Tag{1}, {})) others.push_back(other);
  service::Intake<Request, Problem> intake(node, members, service::kStore, {1, 1, 1, 1}, [](Fault) {});
  for (const Operation& other : others) endpoint.cancel(other);

  const Request request{.batch = 42};
  ASSERT_TRUE(client.send(Peer(endpoint.address()), service::kStore.tag, std::span(&request, 1)));
  std::uint64_t batch = 0;
  for (const auto end = service::Clock::now() + std::chrono::seconds(20);
       batch == 0 && service::Clock::now() < end;) {
    Completion done;
    if (endpoint.poll({&done, 1}) > 0) intake.take(done);
    intake.start_jobs([](const Request&) { return true; },
                      [&](auto&, const Request& got) { batch = got.batch; });
  }
  endpoint.close();
  EXPECT_EQ(batch, 42);
}

TEST(ServiceIntake, ClientsWhoseJobsNeverEndLeaveBuffersForTheOthers) {
  Node node = Node::open({.link = "udp", .address = "127.0.0.1", .security = Security::none});
  service::Members members;
  Endpoint& endpoint = members.all.emplace_back(node.endpoint());
  service::Intake<Request, Problem> intake(
      node, members, service::kStore, {.clients = 8, .depth = 16, .jobs = 32, .share = 16}, [](Fault) {});
  std::vector<Endpoint> clients;
  for (std::uint64_t number = 0; number < 8; ++number) {
    Endpoint& client = clients.emplace_back(node.endpoint());
    const Request request{.batch = number};
    for (int count = 0; count < 16; ++count)
      ASSERT_TRUE(client.send(Peer(endpoint.address()), service::kStore.tag, std::span(&request, 1),
                              {.level = Level::reusable}));
    for (int arrived = 0; arrived < 16;) {
      Completion done;
      ASSERT_EQ(endpoint.wait({&done, 1}, std::chrono::seconds(20)), 1);
      arrived += intake.take(done) ? 1 : 0;
    }
    EXPECT_TRUE(intake.start_jobs([](const Request&) { return true; }, [](auto&, const Request&) {}))
        << number;
  }
  endpoint.close();
}

}  // namespace
}  // namespace tagwire::store
