// A few flows on paths of every kind: slow, long, lossy and noisy.
#include "tests/sim/flows.hpp"

namespace tagwire::sim {
namespace {

class Congestion : public testing::Test, public Flows {};

TEST_F(Congestion, JumboFramesFillALinkOnWhichTheyTakeLongerThanTheTarget) {
  sim.conditions.bits_per_second = 2.5e9;
  add(1, 9000);
  start();
  expect_sound(10ms, 20ms);
}

TEST_F(Congestion, OnesThatJoinAStandingQueueGetTheirShareAndNoMore) {
  add(20);
  start();
  sim.run_for(5ms);
  add(20);
  start();
  expect_sound(10ms, 10ms);
}

TEST_F(Congestion, EcnKeepsTheQueueShorterThanDelayAloneDoes) {
  add(16);
  start();
  sim.run_for(3ms);
  const double by_delay = measure(3ms).queue;
  sim.conditions.mark_above = 60000;
  expect_sound(5ms, 10ms);
  EXPECT_LT(measure(3ms).queue, by_delay / 3);
}

TEST_F(Congestion, ABufferShorterThanTheDelayTargetLosesLittle) {
  least_fairness = 0.9;
  sim.conditions.queue_bytes = 150000;
  add(8);
  start();
  expect_sound(5ms, 10ms, /*dropped=*/0.02);
}

TEST_F(Congestion, APathThatIsLongerThanTheTargetIsKeptBusy) {
  sim.conditions = {.latency = 25us, .bits_per_second = 10e9};
  add(1);
  start();
  expect_sound(5ms, 20ms);
  add(3);
  start();
  expect_sound(20ms, 40ms);
}

TEST_F(Congestion, ASlowLinkIsKeptBusy) {
  sim.conditions.bits_per_second = 100e6;
  add(3);
  start();
  expect_sound(200ms, 2s);
}

// Their first windows alone make a queue of many milliseconds, as TCP would.
TEST_F(Congestion, SendersThatJoinOnASlowLinkAreNotTakenForTcp) {
  least_fairness = 0.9;
  sim.conditions.bits_per_second = 20e6;
  add(1);
  start();
  sim.run_for(500ms);
  for (int count = 0; count < 3; ++count) add_stranger();
  start();
  EXPECT_LT(expect_sound(1s, 2s).queue, 25e3);
}

TEST_F(Congestion, APathThatBecomesLongerIsFilledAgain) {
  sim.conditions.bits_per_second = 1e9;
  add(1);
  start();
  expect_sound(5ms, 10ms);
  sim.conditions.latency = 300us;
  expect_sound(500ms, 50ms);
}

TEST_F(Congestion, RandomLossIsNotCongestion) {
  add(1);
  sim.conditions.loss = 0.01;
  start();
  expect_sound(2ms, 10ms);
}

TEST_F(Congestion, APathThatReordersSoonStopsLosing) {
  add(1);
  sim.conditions.reordering = 0.1;
  sim.conditions.reorder_delay = 8us;
  start();
  sim.run_for(2ms);
  const std::uint64_t lost = (*senders[0])->stats().packets_lost.value();
  expect_sound(0ms, 5ms);
  EXPECT_LT((*senders[0])->stats().packets_lost.value() - lost, 10U);
}

// Hundreds of packets are under way out of order at any time.
TEST_F(Congestion, JitterOnALongPathIsNeitherLossNorReplay) {
  sim.conditions = {.reordering = 1,
                    .latency = 10ms,
                    .reorder_delay = 1ms,
                    .bits_per_second = 2.5e9,
                    .queue_bytes = 8 << 20};
  depth = 32;
  add_stranger();
  start();
  sim.run_for(1s);
  const std::uint64_t lost = (*senders[0])->stats().packets_lost.value();
  expect_sound(0ms, 1s);
  EXPECT_LT((*senders[0])->stats().packets_lost.value() - lost, 100U);
  EXPECT_EQ((*sinks[0])->stats().dropped_replayed.value(), 0U);
  EXPECT_EQ((*sinks[0])->stats().dropped_no_room.value(), 0U);
}

TEST_F(Congestion, ADescheduledThreadOnEitherSideIsNotCongestion) {
  add(1, 9000);
  start();
  sim.run_for(1ms);
  const std::uint64_t before = window();
  for (Host* host : {sinks[0], senders[0]}) {
    for (int pause = 0; pause < 10; ++pause) {
      host->frozen = true;
      sim.run_for(3ms);
      host->frozen = false;
      sim.run_for(20us);
      EXPECT_GE(window(), before);
    }
  }
}

TEST_F(Congestion, SendersThatShareCoresLoseLittle) {
  sim.conditions.bits_per_second = 400e6;
  for (int count = 0; count < 8; ++count) {
    add_sink();
    add_stranger().bits_per_second = 10e9;
  }
  start();
  std::function<void(Host*)> schedule = [&](Host* host) {
    host->frozen = !host->frozen;
    sim.at(sim.now() + Duration(sim.below(host->frozen ? 8'000'000 : 1'000'000)),
           [&, host] { schedule(host); });
  };
  for (Host* host : senders) schedule(host);
  sim.run_for(2s);
  const Figures figures = measure(20s);
  EXPECT_GT(figures.busy, 0.9);
  EXPECT_LT(figures.dropped, 0.01);
  // If they take what they have not seen for an empty queue, it is over 470 KB.
  EXPECT_LT(figures.queue, 450e3);
}

TEST_F(Congestion, OneFlowFills400GigabitsAt10Microseconds) {
  sim.conditions.bits_per_second = 400e9;
  add(1);
  start();
  expect_sound(1ms, 9ms);
}

TEST_F(Congestion, OneFlowFills100GigabitsAtOneMillisecond) {
  distance = 495us;
  depth = 32;
  add(1);
  start();
  expect_sound(30ms, 70ms);
}

TEST_F(Congestion, TheWindowStopsAtItsLimit) {
  hosts.endpoint.max_window = 2 << 20;
  distance = 495us;
  add(1, 9000);
  start();
  sim.run_for(40ms);
  EXPECT_EQ(window(), 2U << 20);
}

TEST_F(Congestion, AReceiverThatFallsBehindGetsNoMoreThanItsRingHolds) {
  hosts.ring_packets = 128;
  hosts.noise.batch = 1ms;
  add_sink();
  hosts.noise = {};
  add(1);
  start();
  sim.run_for(100ms);
  EXPECT_GT(window(), 64U * 1472);
  EXPECT_EQ((*senders[0])->stats().packets_lost.value(), 0U);
}

TEST_F(Congestion, SendersThatOverflowThatRingTogetherSlowDown) {
  hosts.ring_packets = 128;
  hosts.noise.batch = 1ms;
  add_sink();
  hosts.noise = {};
  add(8);
  start();
  sim.run_for(100ms);
  const auto total = [&](telemetry::Counter base::Stats::* counter) {
    double sum = 0;
    for (Host* sender : senders) sum += static_cast<double>(((*sender)->stats().*counter).value());
    return sum;
  };
  const double lost = total(&base::Stats::packets_lost);
  const double sent = total(&base::Stats::packets_sent);
  sim.run_for(1s);
  EXPECT_LT(total(&base::Stats::packets_lost) - lost, 0.04 * (total(&base::Stats::packets_sent) - sent));
}

// The buffer holds a twelfth of the round trip, so only losses can tell them that it is full.
TEST_F(Congestion, FlowsFromAnotherZoneShareAPortWithAShortBuffer) {
  distance = 495us;
  depth = 32;
  add(1, 9000);
  start();
  sim.run_for(20ms);
  add(3, 9000);
  start();
  expect_sound(100ms, 140ms, /*dropped=*/0.01);
}

TEST_F(Congestion, NearAndFarSendersShareAPort) {
  sim.conditions.bits_per_second = 25e9;
  for (const Duration each : {0us, 2us, 5us, 20us}) {
    distance = each;
    add(2);
  }
  start();
  expect_sound(20ms, 30ms);
}

TEST_F(Congestion, SendersFromThisZoneAndAnotherShareAPort) {
  least_fairness = 0.9;
  sim.conditions.bits_per_second = 25e9;
  for (const Duration each : {0us, 495us}) {
    distance = each;
    add(2, 9000);
  }
  start();
  expect_sound(100ms, 140ms);
}

TEST_F(Congestion, SendersBehindSlowLinksDoNotHoldBackOneBehindAFastLink) {
  for (int count = 0; count < 9; ++count) add_stranger(9000).bits_per_second = count == 0 ? 25e9 : 2.5e9;
  start();
  sim.run_for(30ms);
  const Figures figures = measure(30ms);
  EXPECT_GT(figures.busy, 0.9 * 0.45);
  EXPECT_LT((*senders[1])->path(sinks[0]->peer())->round_trip, 200us);
}

TEST_F(Congestion, ReceiversBehindOnePortKeepItsQueueShortIfTheyHaveNtp) {
  least_fairness = 0.9;
  sim.conditions.bits_per_second = 25e9;
  for (int count = 0; count < 8; ++count) {
    add_sink().clock_error = Duration(sim.below(Duration(200us).count()));
    add(1, 9000);
    start();
    sim.run_for(2ms);
  }
  EXPECT_LT(expect_sound(100ms, 50ms).queue, 200e3);
}

// Each then counts the others' queue as base delay, and competes on loss.
TEST_F(Congestion, WithoutNtpTheyStillShareThatPort) {
  least_fairness = 0.9;
  sim.conditions.bits_per_second = 25e9;
  for (int count = 0; count < 8; ++count) {
    add_sink();
    add(1, 9000);
    start();
    sim.run_for(2ms);
  }
  expect_sound(200ms, 400ms, /*dropped=*/0.01);
}

TEST_F(Congestion, SendersToAPeerThatGivesNoAdviceShareItsPort) {
  hosts.features &= ~wire::kAdvice;
  for (int count = 0; count < 20; ++count) {
    add_stranger().clock_error = Duration(sim.below(Duration(200us).count()));
  }
  start();
  expect_sound(30ms, 20ms);
}

class NoisyHosts : public Congestion, public testing::WithParamInterface<std::tuple<Noise, int>> {};

TEST_P(NoisyHosts, Fill25Gigabits) {
  least_fairness = 0.9;
  sim.conditions.bits_per_second = 25e9;
  hosts.noise = std::get<0>(GetParam());
  add(std::get<1>(GetParam()));
  start();
  expect_sound(50ms, 100ms);
}

INSTANTIATE_TEST_SUITE_P(
    Congestion, NoisyHosts,
    testing::Combine(testing::Values(Noise{20us, 20us, 8us, 50us}, Noise{50us, 50us, 8us, 50us},
                                     Noise{100us, 100us, 8us, 50us}, Noise{20us, 100us, 8us, 50us}),
                     testing::Values(1, 8)));

}  // namespace
}  // namespace tagwire::sim
