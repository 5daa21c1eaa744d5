// Flows that always have data, into one port of the switch. Time is virtual, so the figures are exact.
#include <deque>
#include <numeric>

#include <gtest/gtest.h>

#include "tests/patterns.hpp"
#include "tests/sim/simulator.hpp"

namespace tagwire::sim {
namespace {

class Flows : public testing::Test {
 protected:
  struct Figures {
    double busy = 0;      // the share of the port's time
    double dropped = 0;   // of the packets
    double fairness = 0;  // Jain's index
    double queue = 0;     // the mean, in bytes
  };

  Host& add_sender(std::uint32_t mtu) {
    return sim.add_host(
        {.endpoint = {.max_operations = 8, .max_peers = 2, .unexpected_bytes = 0}, .mtu = mtu});
  }

  // They connect one by one, and have nothing to send yet.
  void add(std::size_t count, std::uint32_t mtu = 1500) {
    for (; count > 0; --count) {
      Host& host = add_sender(mtu);
      ASSERT_TRUE(sink->receive(Tag{}, {}) && host->send(sink.peer(), Tag{}, {}));
      ASSERT_TRUE(sim.run_until([&] { return !host.completions.empty(); }));
      if (senders.empty()) sim.run_for(6ms);
      waiting.push_back(&host);
    }
  }

  void start() {
    for (; !waiting.empty(); waiting.pop_front()) {
      Host& host = *senders.emplace_back(waiting.front());
      const Tag tag = sink->expose(memory, {.peer = host.peer(), .access = Access::write}).tag();
      const auto write = [this, &host, tag] {
        ASSERT_TRUE(host->write(sink.peer(), tag, memory, {.more = true}));
      };
      host.on_completion = [write](const Completion& done) {
        ASSERT_EQ(done.status, Status::ok);
        write();
      };
      for (int depth = 0; depth < 4; ++depth) write();
    }
  }

  Figures measure(Duration duration) {
    std::map<Ip, double> bytes;
    Figures figures;
    double packets = 0;
    sim.on_forward = [&](const Packet& packet, double queued) {
      if (packet.to != sink.first) return;
      bytes[packet.from.ip] += static_cast<double>(packet.bytes.size() + Simulator::kWireOverhead);
      figures.queue += queued;
      ++packets;
    };
    const std::uint64_t drops = sim.queue_drops();
    sim.run_for(duration);
    sim.on_forward = nullptr;

    double sum = 0;
    double squares = 0;
    for (const auto& [ip, each] : bytes) {
      sum += each;
      squares += each * each;
    }
    figures.busy = sum * 8e9 / sim.conditions.bits_per_second / static_cast<double>(duration.count());
    figures.dropped = static_cast<double>(sim.queue_drops() - drops) / packets;
    figures.fairness = sum * sum / squares / static_cast<double>(senders.size());
    figures.queue /= packets;
    std::cout << "busy " << figures.busy << ", dropped " << figures.dropped << ", fairness "
              << figures.fairness << ", mean queue " << figures.queue << '\n';
    return figures;
  }

  void expect_sound(Duration start_up, Duration duration, double fairness = 0.95) {
    sim.run_for(start_up);
    const Figures figures = measure(duration);
    EXPECT_GT(figures.busy, 0.9);
    EXPECT_LT(figures.dropped, 0.001);
    EXPECT_GT(figures.fairness, fairness);
  }

  [[nodiscard]] std::uint64_t window() const { return (*senders.front())->path(sink.peer()).value().window; }

  void SetUp() override { sim.conditions.bits_per_second = 100e9; }

  Simulator sim{setting("TAGWIRE_SEED", 1)};
  Host& sink = sim.add_host({.endpoint = {.max_operations = 4096, .max_peers = 1024}, .mtu = 9000});
  Data memory = Data(1 << 20);
  std::deque<Host*> waiting;
  std::vector<Host*> senders;
};

TEST_F(Flows, AnIncastOf500KeepsThePortBusyWithoutDropsAndIsFair) {
  add(500);
  start();
  expect_sound(10ms, 20ms);
}

TEST_F(Flows, SoDoesOneOfJumboFramesWhoseWindowsAreBelowOnePacket) {
  add(500, 9000);
  start();
  expect_sound(20ms, 20ms, /*fairness=*/0.85);
  EXPECT_LT(window(), 9000U / 2);
}

TEST_F(Flows, SoDoesOneThatBuildsUpAsItsSendersConnect) {
  sim.conditions.bits_per_second = 25e9;
  for (int group = 0; group < 4; ++group) {
    add(25);
    start();
    sim.run_for(1ms);
  }
  expect_sound(20ms, 10ms);
}

// None of them has seen the path without a queue, so fairness takes longer than this runs.
TEST_F(Flows, OneWhoseSendersAllConnectAtOnceStopsDroppingToo) {
  for (int count = 0; count < 500; ++count) waiting.push_back(&add_sender(1500));
  start();
  expect_sound(10ms, 10ms, /*fairness=*/0);
}

TEST_F(Flows, JumboFramesFillALinkOnWhichTheyTakeLongerThanTheTarget) {
  sim.conditions.bits_per_second = 2.5e9;
  add(1, 9000);
  start();
  expect_sound(10ms, 20ms);
}

TEST_F(Flows, OnesThatJoinAStandingQueueGetTheirShareAndNoMore) {
  add(20);
  start();
  sim.run_for(5ms);
  add(20);
  start();
  expect_sound(10ms, 10ms);
}

TEST_F(Flows, EcnKeepsTheQueueShorterThanDelayAloneDoes) {
  add(16);
  start();
  sim.run_for(3ms);
  const double by_delay = measure(3ms).queue;
  sim.conditions.mark_above = 60000;
  expect_sound(5ms, 10ms, /*fairness=*/0.75);
  EXPECT_LT(measure(3ms).queue, by_delay / 3);
}

TEST_F(Flows, ABufferShorterThanTheDelayTargetLosesLittle) {
  sim.conditions.queue_bytes = 150000;
  add(8);
  start();
  sim.run_for(5ms);
  const Figures figures = measure(10ms);
  EXPECT_GT(figures.busy, 0.85);
  EXPECT_LT(figures.dropped, 0.02);
}

TEST_F(Flows, APathThatIsLongerThanTheTargetIsKeptBusy) {
  sim.conditions = {.latency = 25us, .bits_per_second = 10e9};
  add(1);
  start();
  expect_sound(5ms, 20ms);
  add(3);
  start();
  sim.run_for(20ms);
  const Figures figures = measure(40ms);
  EXPECT_GT(figures.busy, 0.85);
  EXPECT_GT(figures.fairness, 0.7);
}

TEST_F(Flows, ASlowLinkIsKeptBusy) {
  sim.conditions.bits_per_second = 100e6;
  add(3);
  start();
  expect_sound(200ms, 2s, /*fairness=*/0.8);
}

TEST_F(Flows, APathThatBecomesLongerIsFilledAgain) {
  sim.conditions.bits_per_second = 1e9;
  add(1);
  start();
  expect_sound(5ms, 10ms);
  sim.conditions.latency = 300us;
  expect_sound(500ms, 50ms);
}

TEST_F(Flows, RandomLossIsNotCongestion) {
  add(1);
  sim.conditions.loss = 0.01;
  start();
  expect_sound(2ms, 10ms);
}

TEST_F(Flows, APathThatReordersSoonStopsLosing) {
  add(1);
  sim.conditions.reordering = 0.1;
  sim.conditions.reorder_delay = 8us;
  start();
  sim.run_for(2ms);
  const std::uint64_t lost = (*senders[0])->stats().packets_lost.value();
  expect_sound(0ms, 5ms);
  EXPECT_LT((*senders[0])->stats().packets_lost.value() - lost, 10U);
}

TEST_F(Flows, ADescheduledThreadOnEitherSideIsNotCongestion) {
  add(1, 9000);
  start();
  sim.run_for(1ms);
  const std::uint64_t before = window();
  for (Host* host : {&sink, senders[0]}) {
    for (int pause = 0; pause < 10; ++pause) {
      host->frozen = true;
      sim.run_for(3ms);
      host->frozen = false;
      sim.run_for(20us);
      EXPECT_GE(window(), before);
    }
  }
}

}  // namespace
}  // namespace tagwire::sim
