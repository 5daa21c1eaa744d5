// Picks the tags of an endpoint's targets, and the keys of its regions.
#pragma once

#include "engine/crypto/secret.hpp"
#include "rma/target_table.hpp"

namespace tagwire::api {

// No tag is picked twice. Bit 62 keeps the two kinds apart, and neither reaches `wire::kProbeTag`: 2^61 tags
// last 73 years at one a nanosecond.
class NamePicker {
 public:
  explicit NamePicker(const crypto::Entropy& entropy)
      : secrets_(entropy), next_counted_(kPicked | kCounted | (crypto::random_number(entropy) >> 3)) {}

  // Nobody else can use such a target, so its tag need not be secret.
  std::uint64_t tag_for_one_peer() { return next_counted_++; }
  // Whoever knows the tag can use such a target.
  std::uint64_t tag_for_any_peer() { return kPicked | secrets_.next_unique(); }
  std::uint64_t key() { return secrets_.next(); }

 private:
  static constexpr std::uint64_t kPicked = rma::TargetTable::kPickedBit;
  static constexpr std::uint64_t kCounted = kPicked >> 1;

  crypto::NameMaker secrets_;
  std::uint64_t next_counted_;
};

}  // namespace tagwire::api
