// Tests the traffic counters for each peer, the latency buckets and the polling thread's mailbox.
#include "engine/base/instruments.hpp"

#include <thread>

#include <gtest/gtest.h>

#include "pmd_glue/os/mailbox.hpp"

namespace tagwire {
namespace {

TEST(TrafficTable, NamesABoundedNumberAndGivesAnUnusedPlaceToANewcomer) {
  base::TrafficTable book;
  for (std::uint32_t ip = 1; ip <= 1000; ++ip) ++book.enter(Ip::v4(ip)).packets_sent;
  std::map<std::uint32_t, std::uint64_t> packets;
  book.for_each([&](const base::PeerTraffic& peer) { packets[peer.ip.to_v4()] = peer.packets_sent; });
  EXPECT_EQ(packets.size(), base::TrafficTable::kNamed + 1);
  EXPECT_EQ(packets[0], 1000 - base::TrafficTable::kNamed);

  base::PeerTraffic& seventh = book.enter(Ip::v4(7));
  base::TrafficTable::leave(seventh);
  EXPECT_EQ(book.enter(Ip::v4(2000)).ip, Ip()) << "it still has a session";
  base::TrafficTable::leave(seventh);
  EXPECT_EQ(&book.enter(Ip::v4(2001)), &seventh);
  EXPECT_EQ(seventh.packets_sent, 0U);
}

TEST(Latencies, EachTimeIsBelowItsBucketsBoundAndNoneIsLost) {
  telemetry::Latencies latencies;
  for (const std::int64_t time : {0L, 1023L, 1024L, 2047L, 2048L, 1L << 60}) latencies.record(Duration(time));
  EXPECT_EQ(std::vector(latencies.buckets.begin(), latencies.buckets.begin() + 3),
            (std::vector<std::uint64_t>{2, 2, 1}));
  EXPECT_EQ(latencies.buckets.back(), 1U);
}

TEST(Mailbox, AJobThatWasNotTakenInTimeNeverRuns) {
  pmd_glue::Mailbox mailbox;
  int runs = 0;
  EXPECT_FALSE(mailbox.call([&] { ++runs; }, std::chrono::milliseconds(1)));
  const std::jthread core([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::yield()) mailbox.serve();
  });
  EXPECT_THROW(mailbox.call([] { throw std::range_error("passed on"); }), std::range_error);
  EXPECT_TRUE(mailbox.call([&] { runs += 10; }));
  EXPECT_EQ(runs, 10);
}

}  // namespace
}  // namespace tagwire
