// Tests the tag matcher against a simple model, and with very many tags.
#include "matching/matcher.hpp"

#include <deque>
#include <vector>

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace tagwire::matching {
namespace {

// Runs each step on the matcher and on two plain lists that are searched from the front.
class Comparison {
 public:
  void post(Pattern pattern) {
    Posted& receive = receives_.emplace_back();
    Unexpected* expected = take(pattern);
    RC_ASSERT(matcher_.post(receive, pattern) == expected);
    if (expected == nullptr) posted_.emplace_back(&receive, pattern);
  }

  void arrive(Envelope envelope) {
    const auto found =
        std::ranges::find_if(posted_, [&](const auto& entry) { return accepts(entry.second, envelope); });
    RC_ASSERT(matcher_.arrive(envelope) == (found != posted_.end() ? found->first : nullptr));
    if (found != posted_.end()) {
      posted_.erase(found);
      return;
    }
    matcher_.hold(messages_.emplace_back(), envelope);
    held_.emplace_back(&messages_.back(), envelope);
  }

  void cancel(std::size_t choice) {
    if (receives_.empty()) return;
    Posted& receive = receives_[choice % receives_.size()];
    RC_ASSERT(matcher_.cancel(receive) ==
              (std::erase_if(posted_, [&](const auto& entry) { return entry.first == &receive; }) == 1));
  }

  void discard(std::size_t choice) {
    if (messages_.empty()) return;
    Unexpected& message = messages_[choice % messages_.size()];
    matcher_.discard(message);
    std::erase_if(held_, [&](const auto& entry) { return entry.first == &message; });
  }

  void peek(Pattern pattern) { RC_ASSERT(matcher_.peek(pattern) == oldest(pattern)); }
  void claim(Pattern pattern) { RC_ASSERT(matcher_.claim(pattern) == take(pattern)); }

 private:
  static bool accepts(Pattern pattern, Envelope envelope) {
    return (pattern.tag | pattern.ignore) == (envelope.tag | pattern.ignore) &&
           (pattern.source == Source::any || pattern.source == envelope.source);
  }

  [[nodiscard]] Unexpected* oldest(Pattern pattern) const {
    const auto found =
        std::ranges::find_if(held_, [&](const auto& entry) { return accepts(pattern, entry.second); });
    return found != held_.end() ? found->first : nullptr;
  }

  Unexpected* take(Pattern pattern) {
    Unexpected* message = oldest(pattern);
    std::erase_if(held_, [&](const auto& entry) { return entry.first == message; });
    return message;
  }

  std::deque<Posted> receives_;
  std::deque<Unexpected> messages_;
  std::vector<std::pair<Posted*, Pattern>> posted_;
  std::vector<std::pair<Unexpected*, Envelope>> held_;
  Matcher matcher_{1, 1, 42};  // the smallest tables, so that keys collide
};

RC_GTEST_PROP(Matcher, AgreesWithALinearReference, ()) {
  constexpr std::array<std::uint64_t, 8> kMasks{0, 0, 0, 0, 0, 1, 0xc2, ~std::uint64_t{0}};
  Comparison comparison;
  const auto word = rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<std::uint32_t>());
  for (const std::uint32_t bits : *rc::gen::scale(8, rc::gen::container<std::vector<std::uint32_t>>(word))) {
    const std::uint64_t tag = (bits >> 4) & 0xc3;
    const Pattern pattern{tag, kMasks.at((bits >> 12) % 8), Source{(bits >> 16) % 4}};
    const std::uint32_t step = bits % 16;
    if (step < 5) comparison.post(pattern);
    if (step >= 5 && step < 11) comparison.arrive({tag, Source{1 + ((bits >> 16) % 3)}});
    if (step == 11 || step == 12) comparison.cancel(bits >> 4);
    if (step == 13) comparison.discard(bits >> 4);
    if (step == 14) comparison.peek(pattern);
    if (step == 15) comparison.claim(pattern);
  }
}

TEST(Matcher, WildcardOrderHoldsAmongAHundredThousandTags) {
  constexpr std::uint64_t kCount = 100000;
  std::vector<Posted> exact(kCount);
  Posted wildcard;
  Matcher matcher(kCount, 1, 7);
  for (std::uint64_t tag = 0; tag < kCount; ++tag) {
    if (tag == kCount / 2) matcher.post(wildcard, {.ignore = ~std::uint64_t{0}});
    matcher.post(exact[tag], {.tag = tag});
  }
  EXPECT_EQ(matcher.arrive({(kCount / 2) - 1, Source{1}}), &exact[(kCount / 2) - 1]);
  EXPECT_EQ(matcher.arrive({kCount - 1, Source{1}}), &wildcard);
  EXPECT_EQ(matcher.arrive({kCount - 1, Source{1}}), &exact.back());
}

}  // namespace
}  // namespace tagwire::matching
