// Tests the histogram's quantiles, the fast clock, and when the progress thread takes over.
#include <gtest/gtest.h>

#include "engine/backends/inline/progress_thread.hpp"
#include "pmd_glue/os/backoff.hpp"
#include "pmd_glue/os/fast_clock.hpp"
#include "telemetry/histogram.hpp"

namespace tagwire {
namespace {

TEST(Histogram, QuantilesAreWithinOnePercent) {
  telemetry::Histogram histogram;
  EXPECT_EQ(histogram.quantile(0.5), 0);
  for (std::uint64_t value = 1; value <= 100000; ++value) histogram.record(value);
  EXPECT_EQ(histogram.mean(), 50000.5);
  for (const double fraction : {0.0001, 0.5, 0.99, 1.0})
    EXPECT_NEAR(histogram.quantile(fraction), fraction * 100000, fraction * 1000);
  histogram.record(~std::uint64_t{0});
  EXPECT_GT(histogram.quantile(1), 1.8e19);
}

TEST(FastClock, NeverGoesBackAndStaysWithTheSteadyClock) {
  constexpr auto kSlack = std::chrono::milliseconds(5);
  pmd_glue::FastClock clock;
  Time last;
  for (int count = 0; count < 500000; ++count) {
    const Time before = Time::clock::now();
    const Time now = clock.now();
    ASSERT_TRUE(now >= last && now >= before - kSlack && now <= Time::clock::now() + kSlack);
    last = now;
  }
}

// Otherwise a caller that yields its CPU between polls loses the node after each one.
TEST(ProgressThread, ItWaitsAMillisecondAfterEachCallBeforeItTakesOverAgain) {
  std::atomic<int> turns{0};
  backends::ProgressThread thread(
      [&] {
        ++turns;
        return pmd_glue::Backoff::kYield;
      },
      -1);
  const Time start = Time::clock::now();
  for (int round = 0; round <= 200; ++round) {
    while (turns == 0) std::this_thread::yield();
    const backends::ProgressThread::CallGuard call(&thread);
    turns = 0;
  }
  EXPECT_GE(Time::clock::now() - start, std::chrono::milliseconds(200));
}

}  // namespace
}  // namespace tagwire
