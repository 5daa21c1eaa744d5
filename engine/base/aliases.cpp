// Decides which addresses stand in for another.
#include "engine/base/aliases.hpp"

#include "pmd_glue/ip/own_links.hpp"

namespace tagwire::base {

Aliases& Aliases::of_process() {
  static Aliases& aliases = *new Aliases;
  return aliases;
}

void Aliases::note(std::span<const Ip> all) {
  const Ip& first = all.front();
  std::vector<Ip> others(all.begin() + 1, all.end());
  std::ranges::sort(others);
  others.resize(std::min(others.size(), pmd_glue::kMaxLinks));
  const std::scoped_lock lock(mutex_);
  if (const auto known = others_.find(first); known != others_.end()) {
    if (known->second == others || known->second.empty()) return;
    known->second.clear();
    log_.push_back({first});
  } else if (auto used = used_[first.hash() >> (64 - kBits)];
             !used && !others.empty() && others_.size() < kMostNames) {
    for (const Ip& other : others) log_.push_back({first, other});
    others_[first] = std::move(others);
  } else {
    used = true;
  }
  count_ = log_.size();
}

Host Aliases::at(std::size_t index) const {
  const std::scoped_lock lock(mutex_);
  return log_[index];
}

}  // namespace tagwire::base
