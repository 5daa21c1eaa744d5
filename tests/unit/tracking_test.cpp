// The two structures that note what has arrived, each against a plain set.
#include <algorithm>
#include <set>

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "engine/ops/reassembly.hpp"
#include "engine/transport/received_packets.hpp"

namespace tagwire {
namespace {

RC_GTEST_PROP(ReceivedPackets, NeverTakesAReplayAndAcknowledgesOnlyWhatCame,
              (const std::vector<std::uint8_t>& numbers)) {
  transport::ReceivedPackets received;
  std::set<std::uint64_t> taken;
  for (const std::uint64_t number : numbers) {
    if (taken.size() < wire::Ack::kMaxRanges || taken.contains(number))
      RC_ASSERT(received.seen(number) == taken.contains(number));
    if (received.seen(number)) continue;
    received.record({number, number}, {});
    taken.insert(number);

    std::array<std::byte, wire::Ack::size_for(wire::Ack::kMaxRanges)> bytes{};
    ConstBytes encoded(bytes.data(), received.write_ack(bytes.data(), {}));
    wire::Frame frame;
    std::array<wire::PacketRange, wire::Ack::kMaxRanges> storage{};
    RC_ASSERT(wire::read_frame(encoded, frame));
    std::set<std::uint64_t> acked;
    for (const wire::PacketRange range :
         wire::read_ack(frame.payload, storage).value_or(wire::Ack{}).ranges) {
      for (std::uint64_t each = range.first; each <= range.last; ++each) acked.insert(each);
    }
    RC_ASSERT(std::ranges::includes(taken, acked));
    RC_ASSERT(acked.contains(number) || taken.size() > wire::Ack::kMaxRanges);
  }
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
