// What is particular to inline mode, on real DPDK ports.
#include <sched.h>

#include "tests/e2e/memif_pair.hpp"

namespace tagwire {
namespace {

using Api = MemifPair;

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

TEST_F(Api, TheCallersThreadIsNotPinned) {
  cpu_set_t own;
  cpu_set_t parents;
  ASSERT_EQ(sched_getaffinity(0, sizeof own, &own) + sched_getaffinity(getppid(), sizeof parents, &parents),
            0);
  EXPECT_TRUE(CPU_EQUAL(&own, &parents));
}

}  // namespace
}  // namespace tagwire
