// A peer that has the cluster key and sends frames of the test's choosing.
#include <gtest/gtest.h>

#include "tests/sim/scripted_peer.hpp"

namespace tagwire::sim {
namespace {

using wire::FrameType;

Data pair_frame(FrameType type, std::uint64_t id, std::uint64_t value, std::size_t payload = 0) {
  Data frame(wire::kPairFrameSize + payload, std::byte{0xee});
  wire::write_pair(frame.data(), type, 0, id, value, payload);
  return frame;
}

Data head_frame(const wire::Head& head, std::size_t payload = 0) {
  Data frame(wire::head_size(head.flags | (payload == head.length ? 0 : wire::kHasLength)) + payload,
             std::byte{0xee});
  wire::write_head(frame.data(), head, payload);
  return frame;
}

// A row of one send, which claims `claimed` bytes of payload and has none.
Data short_row(std::size_t claimed) {
  Data row(wire::kRowHeaderSize + wire::size_in_row(0));
  const std::byte* const end = wire::write_in_row(&row[wire::kRowHeaderSize], {}, 0, claimed);
  wire::write_row_header(row.data(), FrameType::send, 0, 1, end);
  return row;
}

Data operator+(Data first, const Data& second) {
  std::ranges::copy(second, std::back_inserter(first));
  return first;
}

class BadPeer : public testing::Test, public ScriptedPeer {};

TEST_F(BadPeer, ImpossibleFramesEndTheSessionAndStayInsideTheBuffer) {
  const Data write = head_frame({.type = FrameType::write, .tag = 1, .length = 100});
  const Data read = head_frame({.type = FrameType::read, .flags = 2, .tag = 1, .length = 100});
  std::uint64_t errors = 0;
  for (const Data& frames :
       {write + pair_frame(FrameType::data, 0, 60, 41),
        write + pair_frame(FrameType::data, 0, ~std::uint64_t{0}, 2),
        write + pair_frame(FrameType::done, 0, 1), read + pair_frame(FrameType::done, 0, 1),
        read + pair_frame(FrameType::data, 0, 0, 8), write + pair_frame(FrameType::progress, 5, 0),
        write + pair_frame(FrameType::cancel, 1, 1 << 30), write + pair_frame(FrameType::ack, 1 << 30, 0, 4),
        write + head_frame({.type = FrameType::send, .id = 1, .length = 1 << 20}),
        write + pair_frame(static_cast<FrameType>(0x7f), 0, 0), write + Data(3), write + short_row(1),
        write + pair_frame(FrameType::read_row, 1, 0)}) {
    Data memory(300);
    ASSERT_TRUE(victim.expose(std::span(memory).subspan(100, 100),
                              {.peer = kAnyPeer, .access = Access::read_write, .tag = Tag{1}}));
    send(frames);
    EXPECT_EQ(victim.stats().protocol_errors.value(), ++errors);
    EXPECT_EQ(reap().at(0).status, Status::protocol_error);
    EXPECT_TRUE(same(memory, Data(300)));
  }
}

TEST_F(BadPeer, ARunThatPassesItsTransfersEndPlacesNothing) {
  Data memory(9000);
  ASSERT_TRUE(victim.expose(std::span(memory).first(3000),
                            {.peer = kAnyPeer, .access = Access::write, .tag = Tag{1}}));
  send(head_frame({.type = FrameType::write, .tag = 1, .length = 3000}));
  send(pair_frame(FrameType::data, 0, 0), pattern(3001));
  EXPECT_EQ(reap().at(0).status, Status::protocol_error);
  EXPECT_TRUE(same(memory, Data(9000)));
}

TEST_F(BadPeer, AnUnknownOptionalFrameIsSkipped) {
  send(pair_frame(static_cast<FrameType>(0x80), 0, 0) + head_frame({.type = FrameType::send, .tag = 1}));
  EXPECT_TRUE(victim.peek(Tag{1}));
}

TEST_F(BadPeer, EarlyFramesAreBoundedAndDoNotHideTheHeadThatFreesThem) {
  for (int count = 0; victim.stats().dropped_no_room.value() == 0; ++count) {
    ASSERT_LT(count, 20000);
    send(pair_frame(FrameType::data, 9, 0, 10));
  }
  send(pair_frame(FrameType::cancel, 9, 0) + head_frame({.type = FrameType::send, .tag = 1}));
  EXPECT_TRUE(victim.peek(Tag{1}));
}

TEST_F(BadPeer, GapsInATransferAreBounded) {
  Data buffer(20000);
  ASSERT_TRUE(victim.expose(buffer, {.peer = kAnyPeer, .access = Access::write, .tag = Tag{1}}));
  send(head_frame({.type = FrameType::write, .tag = 1, .length = buffer.size()}));
  for (std::uint64_t offset = 2; offset < 10000; offset += 2) send(pair_frame(FrameType::data, 0, offset, 1));
  EXPECT_EQ(victim.stats().dropped_no_room.value(), 4999U - 4096U);
}

TEST_F(BadPeer, RandomFramesLeaveEveryOperationExactlyOneCompletion) {
  constexpr std::array kPairs{FrameType::data,   FrameType::cancel, FrameType::done, FrameType::response,
                              FrameType::result, FrameType::pull,   FrameType::hold};
  std::mt19937_64 random(1);
  std::map<std::uint64_t, Data> buffers;  // each is freed on completion, for a sanitizer to watch
  const auto reap_all = [&] {
    for (const Completion& done : reap()) ASSERT_EQ(buffers.erase(done.context), 1U);
  };
  const auto small = [&] { return std::array<std::uint64_t, 6>{0, 0, 1, 8, 16, 3000}[random() % 6]; };
  for (std::uint64_t context = 0; context < 20000; ++context, reap_all()) {
    Data& buffer = buffers[context] = Data(small());
    const Tag tag{random() % 2};
    switch (random() % 5) {
      case 0:
        ASSERT_TRUE(victim.expose(
            buffer, {.peer = Peer(kPeer), .access = Access::read_write, .tag = tag, .context = context}));
        break;
      case 1: ASSERT_TRUE(victim.receive(tag, buffer, {.context = context})); break;
      case 2:
        ASSERT_TRUE(victim.send(Peer(kPeer), tag, buffer, {.level = Level::visible, .context = context}));
        break;
      case 3: ASSERT_TRUE(victim.read(Peer(kPeer), tag, buffer, {.context = context})); break;
      default: ASSERT_TRUE(victim.write(Peer(kPeer), tag, buffer, {.context = context}));
    }
    const wire::Head head{static_cast<FrameType>(0x10 + (random() % 4)),
                          static_cast<std::uint8_t>(random() & 0x76),
                          random() % 8,
                          random() % 2,
                          small(),
                          small()};
    send(random() % 2 == 0
             ? head_frame(head, random() % 4 == 0 ? std::min<std::size_t>(head.length, 8) : 0)
             : pair_frame(kPairs.at(random() % kPairs.size()), random() % 8, small(), random() % 2 * 8));
    if (context % 100 == 0) victim.engine.cancel_all();
  }
  victim.engine.cancel_all();
  reap_all();
  EXPECT_TRUE(buffers.empty());
  EXPECT_GT(victim.stats().protocol_errors.value(), 100U);
}

}  // namespace
}  // namespace tagwire::sim
