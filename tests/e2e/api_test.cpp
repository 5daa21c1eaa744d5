// The public API on real DPDK ports.
#include <sched.h>

#include "tests/e2e/memif_pair.hpp"

namespace tagwire {
namespace {

using Api = MemifPair;

TEST_F(Api, ListsOfAnyShapeMoveByTaggedRma) {
  const Data data = pattern(300000);
  Data got(data.size());
  const std::array<std::span<std::byte>, 3> list{std::span(got).first(7), {}, std::span(got).subspan(7)};
  const Target target = client.expose(data, {.peer = to_server, .timeout = 20s});
  ASSERT_TRUE(target && server.read(to_client, target.tag(), list));
  EXPECT_TRUE(both_succeed(server, client));
  EXPECT_TRUE(same(got, data));
  EXPECT_EQ(server.public_key(to_client), second.value().info().public_key);
}

TEST_F(Api, ALoneOperationGoesOutWithoutAPoll) {
  ASSERT_TRUE(client.send(to_server, {}) && server.receive({}) && both_succeed(client, server));
  const std::uint64_t before = second.value().counters().at("frames_sent");
  ASSERT_TRUE(client.send(to_server, Tag{1}, {}));
  EXPECT_EQ(second.value().counters().at("frames_sent"), before + 1);
}

TEST_F(Api, EndpointsOfANodeTalkToEachOtherAndToThemselvesOnAVdev) {
  Node node = open("vdev:net_null0,no-rx=1");
  Endpoint a = node.endpoint();
  Endpoint b = node.endpoint();
  const Data data = pattern(200000);
  for (Endpoint* receiver : {&b, &a}) {
    Data got(data.size());
    ASSERT_TRUE(receiver->receive(got) && a.send(Peer(receiver->address()), data));
    EXPECT_TRUE(both_succeed(a, *receiver));
    EXPECT_TRUE(same(got, data));
  }
}

TEST_F(Api, ANewProcessCanTakeThePlaceOfOneThatLeftTheLink) {
  for (int round = 0; round < 3; ++round) {
    ASSERT_TRUE(client.send(to_server, {}) && server.receive({}) && both_succeed(client, server));
    client = first.endpoint();
    second.reset();
    client = second.emplace(open()).endpoint();
  }
}

TEST_F(Api, CompletionsCanBePolledAfterClose) {
  ASSERT_TRUE(server.receive({}, {.context = 3}));
  Completion done;
  EXPECT_EQ(server.wait({&done, 1}, 1ms), 0U);
  server.close();
  ASSERT_EQ(server.wait({&done, 1}, std::chrono::nanoseconds::max()), 1U);
  EXPECT_EQ(std::pair(done.status, done.context), std::pair(Status::cancelled, std::uint64_t{3}));
  EXPECT_EQ(server.receive({}).status(), Status::closed);
}

TEST_F(Api, SetUpErrorsThrow) {
  EXPECT_THROW(first.endpoint({.port = kDefaultPort}), Error);
  EXPECT_THROW(first.endpoint({.max_operations = 0}), Error);
  EXPECT_THROW(open("vdev:net_nonesuch"), Error);
}

TEST_F(Api, TheCallersThreadIsNotPinned) {
  cpu_set_t own;
  cpu_set_t parents;
  ASSERT_EQ(sched_getaffinity(0, sizeof own, &own) + sched_getaffinity(getppid(), sizeof parents, &parents),
            0);
  EXPECT_TRUE(CPU_EQUAL(&own, &parents));
}

}  // namespace
}  // namespace tagwire
