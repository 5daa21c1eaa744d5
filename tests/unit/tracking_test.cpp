// The two structures that note what has arrived, each against a plain set.
#include <algorithm>
#include <set>

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "engine/ops/reassembly.hpp"
#include "engine/transport/received_packets.hpp"

namespace tagwire {
namespace {

using transport::ReceivedPackets;

// Adds what the acknowledgements that are due would list.
void acknowledge(ReceivedPackets& received, std::set<std::uint64_t>& acked) {
  for (received.owe_ack_now(); received.ack_is_due();) {
    std::array<std::byte, wire::Ack::size_for(wire::Ack::kMaxRanges)> bytes{};
    ConstBytes encoded(bytes.data(), received.write_ack(bytes.data(), wire::Ack::kMaxRanges, {}));
    wire::Frame frame;
    std::array<wire::PacketRange, wire::Ack::kMaxRanges> storage{};
    ASSERT_TRUE(wire::read_frame(encoded, frame));
    for (const wire::PacketRange range :
         wire::read_ack(frame.payload, storage).value_or(wire::Ack{}).ranges) {
      for (std::uint64_t each = range.first; each <= range.last; ++each) acked.insert(each);
    }
  }
}

RC_GTEST_PROP(ReceivedPackets, TakesEachPacketOnceAndAcknowledgesExactlyThose,
              (const std::vector<std::vector<std::uint8_t>>& turns)) {
  ReceivedPackets::Pool pool(256);
  ReceivedPackets received(pool);
  std::set<std::uint64_t> taken;
  std::set<std::uint64_t> acked;
  for (const std::vector<std::uint8_t>& numbers :
       std::span(turns).first(std::min<std::size_t>(turns.size(), 4))) {
    for (const std::uint64_t number : numbers) {
      RC_ASSERT(received.seen(number) == taken.contains(number));
      if (taken.insert(number).second) received.record({number, number}, {});
    }
    if (!taken.empty()) acknowledge(received, acked);
    RC_ASSERT(acked == taken);
  }
}

RC_GTEST_PROP(ReceivedPackets, NeverTakesAReplayWhenItRunsOutOfRanges,
              (const std::vector<std::uint8_t>& numbers)) {
  ReceivedPackets::Pool pool(numbers.size() % 4);
  ReceivedPackets received(pool);
  std::set<std::uint64_t> taken;
  std::set<std::uint64_t> acked;
  for (const std::uint64_t number : numbers) {
    if (received.seen(number)) continue;
    RC_ASSERT(taken.insert(number).second);
    received.record({number, number}, {});
    acknowledge(received, acked);
    RC_ASSERT(std::ranges::includes(taken, acked));
  }
}

TEST(ReceivedPackets, EveryOtherPacketOfTheLargestWindowMayBeLate) {
  constexpr std::uint64_t kPackets = (256 << 20) / 1472;
  ReceivedPackets::Pool pool(ReceivedPackets::kSharedRanges);
  ReceivedPackets received(pool);
  for (const std::uint64_t first : {1, 0}) {
    for (std::uint64_t number = first; number < kPackets; number += 2) {
      ASSERT_FALSE(received.seen(number));
      received.record({number, number}, {});
    }
  }
  EXPECT_EQ(pool.size(), 0U);
}

TEST(ReceivedPackets, GapsThatStayAreClosedAfterASecond) {
  ReceivedPackets::Pool pool(ReceivedPackets::kSharedRanges);
  ReceivedPackets received(pool);
  for (std::uint64_t number = 0; number < 10'000; number += 2)
    received.record({number, number}, Time(std::chrono::milliseconds(number)));
  EXPECT_LT(pool.size(), 510U);
  EXPECT_TRUE(received.seen(1));
  EXPECT_FALSE(received.seen(9'001));
}

RC_GTEST_PROP(Reassembly, HoldsExactlyTheBytesThatCame, (const std::vector<std::uint16_t>& pieces)) {
  ops::Reassembly::RunPool runs(8);
  ops::Reassembly::Share pool(runs);
  ops::Reassembly reassembly;
  std::set<std::uint64_t> expected;
  for (const std::uint16_t piece : pieces) {
    const std::uint64_t offset = piece % 128;
    const std::uint64_t size = (piece >> 8) % 12;
    if (!reassembly.add(offset, size, pool)) continue;
    for (std::uint64_t at = offset; at < offset + size; ++at) expected.insert(at);
    std::set<std::uint64_t> held;
    reassembly.for_each([&](std::uint64_t begin, std::uint64_t length) {
      for (std::uint64_t at = begin; at < begin + length; ++at) RC_ASSERT(held.insert(at).second);
    });
    RC_ASSERT(held == expected);
    RC_ASSERT(!expected.contains(reassembly.prefix()));
  }
}

}  // namespace
}  // namespace tagwire
