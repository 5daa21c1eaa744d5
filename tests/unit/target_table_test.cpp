// Tests how the target table grants claims and expires targets.
#include "rma/target_table.hpp"

#include <gtest/gtest.h>

namespace tagwire::rma {
namespace {

using namespace std::chrono_literals;

constexpr PeerId kAlpha{1};
constexpr PeerId kBeta{2};

struct TargetTableTest : testing::Test {
  Target first;
  Target second;
  Waiter waiter;
  TargetTable table{16, 1};
};

TEST_F(TargetTableTest, EachOperationTakesTheOldestTargetThatIsOpenToItsPeer) {
  table.arm(first, {.tag = 1, .peer = kAlpha, .rights = kRead});
  table.arm(second, {.tag = 1, .rights = kRead});
  EXPECT_EQ(table.claim({.tag = 1, .peer = kBeta, .needs = kRead}).target, &second);
  EXPECT_EQ(table.claim({.tag = 1, .peer = kBeta, .needs = kWrite}).refusal, Refusal::no_target);
  EXPECT_EQ(table.claim({.tag = 1, .peer = kAlpha, .needs = kRead}).target, &first);
  EXPECT_EQ(table.claim({.tag = 1, .peer = kAlpha, .needs = kRead}).refusal, Refusal::no_target);
}

TEST_F(TargetTableTest, AStreamStaysOnItsClaimAndEndsWithItsLastOperation) {
  table.arm(first, {.tag = 1, .length = 10, .rights = kWrite});
  table.arm(second, {.tag = 1, .length = 10, .rights = kWrite});
  EXPECT_TRUE(table.claim({.tag = 1, .peer = kAlpha, .needs = kWrite, .more = true}).first);
  EXPECT_EQ(table.claim({.tag = 1, .peer = kAlpha, .needs = kWrite, .offset = 5, .length = 6}).refusal,
            Refusal::out_of_bounds);
  EXPECT_EQ(table.claim({.tag = 1, .peer = kAlpha}).target, &first);
  EXPECT_FALSE(table.release(first));
  EXPECT_TRUE(table.release(first));
  EXPECT_EQ(second.state(), TargetState::armed);
}

TEST_F(TargetTableTest, DeadlinesComeInOrderAndApplyToClaimedTargetsToo) {
  table.arm(first, {.tag = 1, .deadline = Time(2s)});
  table.arm(second, {.tag = 2, .deadline = Time(1s)});
  table.wait(waiter, 3, kAlpha, Time(3s));
  table.claim({.tag = 2, .peer = kAlpha});
  EXPECT_EQ(table.expired_target(Time(999ms)), nullptr);
  EXPECT_EQ(table.expired_target(Time(5s)), &second);
  table.remove(second);
  table.remove(first);
  EXPECT_EQ(table.next_deadline(), Time(3s));
  EXPECT_EQ(table.expired_waiter(Time(3s)), &waiter);
}

}  // namespace
}  // namespace tagwire::rma
