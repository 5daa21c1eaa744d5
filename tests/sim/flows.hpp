// Flows that always have data, into one port of the switch. Time is virtual, so the figures are exact.
#pragma once

#include <deque>

#include <gtest/gtest.h>

#include "tests/patterns.hpp"
#include "tests/sim/simulator.hpp"

namespace tagwire::sim {

class Flows {
 public:
  struct Figures {
    double busy = 0;      // the share of the port's time that the flows take
    double dropped = 0;   // of the packets
    double fairness = 0;  // Jain's index
    double queue = 0;     // the mean, in bytes
  };

  explicit Flows(std::uint64_t seed = setting("TAGWIRE_SEED", 1)) : sim(seed) {
    sim.conditions.bits_per_second = 100e9;
  }

  // The senders that are added from now on write to this host. It shares the first one's port.
  Host& add_sink() {
    HostOptions options = hosts;
    options.endpoint = {.max_operations = 4096, .max_peers = 1024};
    options.mtu = 9000;
    Host& host = *sinks.emplace_back(&sim.add_host(options));
    host.behind = sinks.front();
    return host;
  }

  // It connects when it starts.
  Host& add_stranger(std::uint32_t mtu = 1500) {
    if (sinks.empty()) add_sink();
    HostOptions options = hosts;
    options.mtu = mtu;
    Host& host = sim.add_host(options);
    host.distance = distance;
    waiting_.emplace_back(&host, sinks.back());
    return host;
  }

  // They connect one by one, and have nothing to send yet.
  void add(std::size_t count, std::uint32_t mtu = 1500) {
    for (; count > 0; --count) {
      Host& host = add_stranger(mtu);
      Host& sink = *sinks.back();
      ASSERT_TRUE(sink->receive(Tag{}, {}) && host->send(sink.peer(), Tag{}, {}));
      ASSERT_TRUE(sim.run_until([&] { return !host.completions.empty(); }));
      if (senders.empty()) sim.run_for(6ms);
    }
  }

  void start() {
    for (; !waiting_.empty(); waiting_.pop_front()) {
      Host& host = *senders.emplace_back(waiting_.front().first);
      Host& sink = *waiting_.front().second;
      const Tag tag = sink->expose(memory_, {.peer = host.peer(), .access = Access::write}).tag();
      const auto write = [this, &host, &sink, tag] {
        ASSERT_TRUE(host->write(sink.peer(), tag, memory_, {.more = true}));
      };
      host.on_completion = [write](const Completion& done) {
        ASSERT_EQ(done.status, Status::ok);
        write();
      };
      for (int count = 0; count < depth; ++count) write();
    }
  }

  Figures measure(Duration duration) {
    Figures figures;
    double packets = 0;
    std::map<Ip, double> bytes;
    sim.on_forward = [&](const Packet& packet, double queued) {
      if (std::ranges::count(sinks, Simulator::first_link(packet.to), &Host::first) == 0) return;
      bytes[Simulator::first_link(packet.from).ip] +=
          static_cast<double>(packet.bytes.size() + Simulator::kWireOverhead);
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

  Figures expect_sound(Duration start_up, Duration duration, double dropped = 0.001) {
    sim.run_for(start_up);
    const Figures figures = measure(duration);
    EXPECT_GT(figures.busy, 0.9);
    EXPECT_LT(figures.dropped, dropped);
    EXPECT_GT(figures.fairness, least_fairness);
    return figures;
  }

  [[nodiscard]] std::uint64_t window() const {
    return (*senders.front())->path(sinks.front()->peer()).value().window;
  }

  Simulator sim;
  // These three apply to the hosts that are added next.
  HostOptions hosts{.endpoint = {.max_operations = 64, .max_peers = 2, .unexpected_bytes = 0}};
  Duration distance{};
  int depth = 4;  // writes of 1 MiB
  double least_fairness = 0.95;
  std::vector<Host*> sinks;
  std::vector<Host*> senders;

 private:
  Data memory_ = Data(1 << 20);
  std::deque<std::pair<Host*, Host*>> waiting_;
};

}  // namespace tagwire::sim
