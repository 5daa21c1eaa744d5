// The keys of peers whose sessions have ended, so that their last requests can still be authorised.
#pragma once

#include <algorithm>
#include <memory>

#include "engine/base/types.hpp"

namespace tagwire::ops {

// A ring, whose memory is untouched until it is needed. Few ask, so a search goes through all of it.
class FormerKeys {
 public:
  // It keeps at least half as many.
  static constexpr std::size_t kCapacity = 1 << 15;

  void note(std::uint64_t identity, const PublicKey& key) {
    identities_[count_ % kCapacity] = identity;
    keys_[count_++ % kCapacity] = key;
  }
  // For a peer that may be there already, and must now stay for long.
  void renew(std::uint64_t identity, const PublicKey& key, std::size_t& noted_at) {
    if (noted_at != 0 && count_ - noted_at < kCapacity / 2) return;
    note(identity, key);
    noted_at = count_;
  }

  [[nodiscard]] const PublicKey* find(std::uint64_t identity) const {
    for (std::size_t age = 1; age <= std::min(count_, kCapacity); ++age) {
      if (const std::size_t index = (count_ - age) % kCapacity; identities_[index] == identity)
        return &keys_[index];
    }
    return nullptr;
  }

  // Oldest first.
  template <class Visit>
  void for_each(Visit visit) const {
    for (std::size_t index = count_ - std::min(count_, kCapacity); index < count_; ++index)
      visit(identities_[index % kCapacity], keys_[index % kCapacity]);
  }

 private:
  std::unique_ptr<std::uint64_t[]> identities_ = std::make_unique_for_overwrite<std::uint64_t[]>(kCapacity);
  std::unique_ptr<PublicKey[]> keys_ = std::make_unique_for_overwrite<PublicKey[]>(kCapacity);
  std::size_t count_ = 0;
};

}  // namespace tagwire::ops
