// Tests the drains that measure the base delay, the pace that follows from them, and the receiver's advice.
#include "engine/transport/base_delay.hpp"

#include <functional>

#include <gtest/gtest.h>

#include "engine/transport/advisor.hpp"
#include "engine/transport/congestion.hpp"

namespace tagwire::transport {
namespace {

using namespace std::chrono_literals;

class Drains : public testing::Test {
 protected:
  // Goes through the next drain with a packet each 10 us, whose round trip depends on the time since it
  // began.
  void drain(const std::function<Duration(Duration)>& round_trip) {
    base.plan(now, 100us);
    for (now = std::max(now, base.start()); base.measuring(now); now += 10us) {
      const Duration took = round_trip(now - base.start());
      base.sample(now, took, took);
    }
  }
  void drain(Duration round_trip) {
    drain([=](Duration /*since*/) { return round_trip; });
  }

  BaseDelay base;
  Time now{1h};
};

TEST_F(Drains, OneCorrectsAGuessThatWasMadeInAQueue) {
  base.guess(95us);
  base.guess(90us);
  EXPECT_EQ(base.value(), 90us);
  drain([](Duration since) { return std::max<Duration>(10us, 90us - (since / 4)); });
  EXPECT_EQ(base.value(), 10us);
  EXPECT_FALSE(base.confirmed());
  drain(10us);
  EXPECT_TRUE(base.confirmed());
}

TEST_F(Drains, AQueueThatStaysThroughTwoJoinsTheBaseAndLeavesItAfterOne) {
  base.guess(10us);
  drain(500us);
  EXPECT_EQ(base.value(), 10us);
  drain(600us);
  EXPECT_EQ(base.value(), 500us);
  EXPECT_LT(base.floor(), 50us);
  drain(12us);
  EXPECT_EQ(base.value(), 12us);
}

TEST_F(Drains, ALongerPathBecomesTheFloorInTheEnd) {
  base.guess(10us);
  for (int count = 0; count < 150; ++count) drain(100us);
  EXPECT_GT(base.floor(), 99us);
}

TEST_F(Drains, JitterRaisesTheBaseAndIsForgottenSlowly) {
  base.guess(10us);
  for (int count = 0; count < 2; ++count)
    drain([](Duration since) { return since % 20us < 10us ? 10us : 110us; });
  EXPECT_EQ(base.value(), 160us);
  drain(10us);
  EXPECT_GT(base.value(), 110us);
  for (int count = 0; count < 15; ++count) drain(10us);
  EXPECT_EQ(base.value(), 10us);
}

TEST_F(Drains, AQueueThatComesBackEarlyIsNotJitter) {
  for (int count = 0; count < 3; ++count) drain([](Duration since) { return since < 800us ? 10us : 80us; });
  EXPECT_EQ(base.value(), 10us);
}

TEST_F(Drains, OneWithoutASampleChangesNothing) {
  base.guess(50us);
  base.plan(now, 100us);
  base.sample(base.start() + 1s, 10us, 10us);
  EXPECT_EQ(base.value(), 50us);
  EXPECT_FALSE(base.measuring(now + 2s));
}

TEST_F(Drains, SendersWithDifferentClocksAndRoundTripsStartTogether) {
  const Duration ahead = 123456789ns;
  BaseDelay near;
  near.set_clock(-ahead);
  base.plan(now, 5ms);
  near.plan(base.start() + ahead - 3ms, 20us);
  EXPECT_EQ(near.start() - ahead, base.start());
}

TEST_F(Drains, ALongOneIsNeverJoinedInTheMiddle) {
  for (; now < Time(1h + 10s); now += 10ms) {
    base.plan(now, 100ms);
    ASSERT_FALSE(base.measuring(now));
  }
}

TEST_F(Drains, TimePassesAtThreeQuartersOfItsSpeedInOne) {
  base.plan(now, 1ms);
  const Time start = base.start();
  const Duration length = 8388608ns;
  EXPECT_EQ(base.after(start - 9us, 9us), start);
  EXPECT_EQ(base.after(start - 3us, 9us), start + 8us);
  EXPECT_EQ(base.after(start, 1s), start + 1s + (length / 4));
  EXPECT_EQ(base.after(start + length, 9us), start + length + 9us);
}

TEST(Pacing, OneLatePacketDoesNotSlowTheNextOnes) {
  Congestion congestion(1472, 1 << 20);
  Time now(1h);
  const auto exchange = [&](std::size_t in_flight, Duration took) {
    congestion.on_sent(1472, in_flight, now);
    congestion.on_delay(1472, now, took, took);
    congestion.on_acked(1, in_flight, 0);
    congestion.end_round(now += took);
  };
  while (congestion.window() < 100'000) exchange(congestion.window(), 10us);
  exchange(1472, 20ms);
  exchange(1472, 10us);
  for (int count = 0; count < 20; ++count) congestion.on_sent(1472, 1472, now);
  EXPECT_LE(congestion.next_send(), now);
}

wire::SessionId sender(std::uint64_t number) { return wire::SessionId{number + 1}; }

TEST(Advisor, GivesNoMeanToASenderThatIsAlone) {
  Advisor advisor({});
  const Time now(1h);
  advisor.on_report(sender(1), 1000, now);
  advisor.on_report(sender(0), 1000, now + 15ms);
  EXPECT_EQ(advisor.advice(sender(0), now + 15ms, 1000).mean_rate, 1000U);
  EXPECT_EQ(advisor.advice(sender(0), now + 25ms, 1000).mean_rate, 0U);
  EXPECT_EQ(advisor.advice(sender(1), now + 25ms, 1000).mean_rate, 1000U);
}

TEST(Advisor, GivesTheMeanOfRecentReportsWhichOneSenderCannotDragFar) {
  Advisor advisor({.receive_room = {.packets = 100}});
  const Time now(1h);
  for (int count = 0; count < 200; ++count)
    advisor.on_report(sender(count % 2), count % 2 == 0 ? 900 : 1100, now);
  advisor.on_report(sender(0), 0, now);
  EXPECT_NEAR(static_cast<double>(advisor.advice(sender(0), now, 1000).mean_rate), 1000, 10);
  advisor.on_report(sender(1), ~std::uint64_t{0}, now);
  EXPECT_LT(advisor.advice(sender(0), now, 1000).mean_rate, 1100U);
  EXPECT_EQ(advisor.advice(sender(0), now + 1s, 1000).mean_rate, 0U);
  EXPECT_EQ(advisor.advice(sender(0), now, 1000).room, 100'000U);
}

TEST(Advisor, ASlowSenderThatReportsFirstDoesNotHoldTheMeanDown) {
  Advisor advisor({});
  const Time now(1h);
  for (const std::uint64_t rate : {1, 1'000'000}) advisor.on_report(sender(rate), rate, now);
  EXPECT_EQ(advisor.advice(sender(0), now, 1000).mean_rate, 500'000U);
}

}  // namespace
}  // namespace tagwire::transport
