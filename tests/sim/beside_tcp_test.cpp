// One flow beside TCP CUBIC, which fills whatever queue there is.
#include <numeric>

#include "tests/sim/cubic_flow.hpp"
#include "tests/sim/flows.hpp"

namespace tagwire::sim {
namespace {

// The queue's length in milliseconds, and whether CUBIC is there first.
class BesideCubic : public testing::TestWithParam<std::tuple<int, bool>>, public Flows {};

TEST_P(BesideCubic, AFlowGetsItsShareAndThenEmptiesTheQueue) {
  const auto [milliseconds, cubic_first] = GetParam();
  sim.conditions.bits_per_second = 400e6;
  sim.conditions.queue_bytes = std::size_t{50'000} * milliseconds;
  depth = 8;
  add_stranger().bits_per_second = 10e9;
  if (!cubic_first) start();
  sim.run_for(100ms);
  CubicFlow cubic(sim, *sinks[0]);
  sim.run_for(500ms);
  start();
  sim.run_for(100ms * milliseconds);
  const double share = measure(1s + (300ms * milliseconds)).busy;
  EXPECT_GT(share, 0.25);
  EXPECT_LT(share, 2.0 / 3);

  cubic.stop();
  sim.run_for(1s + (300ms * milliseconds));
  const Figures alone = measure(1s);
  EXPECT_GT(alone.busy, 0.9);
  EXPECT_LT(alone.queue, 10e3);
}

INSTANTIATE_TEST_SUITE_P(Congestion, BesideCubic,
                         testing::Combine(testing::Values(1, 5, 20, 50), testing::Bool()));

// Whether CUBIC is there first.
class BesideGentleCubic : public testing::TestWithParam<bool>, public Flows {};

TEST_P(BesideGentleCubic, AFlowIsNotStarvedByAQueueThatGrowsSlowly) {
  sim.conditions.bits_per_second = 100e6;
  sim.conditions.queue_bytes = 2'500'000;
  depth = 8;
  add_stranger().bits_per_second = 10e9;
  if (!GetParam()) start();
  sim.run_for(1s);
  const CubicFlow cubic(sim, *sinks[0], /*gentle=*/true);
  sim.run_for(GetParam() ? 3s : 0s);
  start();
  sim.run_for(3s);
  // Linux's CUBIC gets 12% to 16% when it comes second.
  for (int period = 0; period < 4; ++period) EXPECT_GT(measure(5s).busy, GetParam() ? 0.15 : 0.4) << period;
}

INSTANTIATE_TEST_SUITE_P(Congestion, BesideGentleCubic, testing::Bool());

TEST(BesideCubicOnABusyHost, ASenderThatIsOftenOffItsCoreKeepsItsShare) {
  Flows flows;
  Simulator& sim = flows.sim;
  sim.conditions.bits_per_second = 100e6;
  sim.conditions.queue_bytes = 2'500'000;
  flows.depth = 8;
  Host& host = flows.add_stranger();
  host.bits_per_second = 10e9;
  const CubicFlow cubic(sim, *flows.sinks[0]);
  sim.run_for(3s);
  flows.start();
  std::function<void()> schedule = [&] {
    host.frozen = !host.frozen;
    sim.at(sim.now() + (host.frozen ? 4ms : 1ms), schedule);
  };
  schedule();
  sim.run_for(10s);
  EXPECT_GT(flows.measure(20s).busy, 0.25);
}

struct Bottleneck {
  int megabits;
  int queue_ms;
};

// The bottleneck, whether CUBIC is there first, and over how many links the session goes.
class AgainstCubic : public testing::TestWithParam<std::tuple<Bottleneck, bool, int>> {
 protected:
  // The share of the link that the contender gets in each 5 s, from 3 s after both have started.
  static std::vector<double> shares(bool of_tagwire, std::size_t periods) {
    const auto [link, cubic_first, links] = GetParam();
    Flows flows;
    Simulator& sim = flows.sim;
    sim.conditions.bits_per_second = link.megabits * 1e6;
    sim.conditions.queue_bytes = std::size_t{125} * link.megabits * link.queue_ms;
    flows.depth = 16;
    flows.hosts.links = links > 1 ? 2 : 1;
    flows.hosts.on_one_switch = links > 2;
    flows.add_stranger().bits_per_second = 10e9;
    Host& sink = *flows.sinks[0];
    sink.shares_port = true;

    std::optional<CubicFlow> rival;
    std::optional<CubicFlow> stand_in;
    for (const bool cubics_turn : {cubic_first, !cubic_first}) {
      if (cubics_turn || !of_tagwire) {
        (cubics_turn ? rival : stand_in).emplace(sim, sink);
      } else {
        flows.start();
      }
      sim.run_for(3s);
    }
    std::vector<double> all;
    while (all.size() < periods) {
      const double before = stand_in ? stand_in->bytes() : 0;
      const double own = flows.measure(5s).busy;
      all.push_back(stand_in ? (stand_in->bytes() - before) * 8 / 5 / sim.conditions.bits_per_second : own);
    }
    return all;
  }
};

TEST_P(AgainstCubic, AFlowGetsHalfOfWhatCubicWouldInItsPlaceAndAtMostTwoThirdsInTheEnd) {
  // CUBIC takes longer to settle, the more packets the queue holds.
  const std::size_t periods = std::get<0>(GetParam()).queue_ms < 50 ? 3 : 16;
  const std::vector<double> own = shares(/*of_tagwire=*/true, periods);
  const std::vector<double> cubics = shares(/*of_tagwire=*/false, periods);
  for (std::size_t period = 0; period < periods; ++period)
    EXPECT_GE(own[period], cubics[period] / 2) << period;
  const auto late = std::span(own).last(periods / 2);
  const double share = std::reduce(late.begin(), late.end()) / static_cast<double>(late.size());
  EXPECT_GT(share, 0.25);
  EXPECT_LT(share, 2.0 / 3);
}

INSTANTIATE_TEST_SUITE_P(Congestion, AgainstCubic,
                         testing::Combine(testing::Values(Bottleneck{400, 1}, Bottleneck{100, 5},
                                                          Bottleneck{100, 20}, Bottleneck{400, 50},
                                                          Bottleneck{100, 200}, Bottleneck{20, 500}),
                                          testing::Bool(), testing::Values(1)));
INSTANTIATE_TEST_SUITE_P(SeveralPaths, AgainstCubic,
                         testing::Combine(testing::Values(Bottleneck{400, 1}, Bottleneck{100, 20},
                                                          Bottleneck{20, 500}),
                                          testing::Bool(), testing::Values(2, 4)));

}  // namespace
}  // namespace tagwire::sim
