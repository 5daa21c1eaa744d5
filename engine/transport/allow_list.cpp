// Builds an allow-list, and checks a key and an address against it.
#include "engine/transport/allow_list.hpp"

#include <algorithm>

namespace tagwire::transport {

void AllowList::add(const PublicKey& key, std::span<const pmd_glue::Prefix> networks) {
  Places& places = keys_[key];
  places.anywhere |= networks.empty();
  for (const pmd_glue::Prefix& network : networks) {
    places.networks.push_back(network);
    if (network.is_one_address()) reserved_.insert(network.ip());
  }
  most_networks_ = std::max(most_networks_, places.networks.size());
}

bool AllowList::allows(const PublicKey& key, const Ip& ip) const {
  const auto found = keys_.find(key);
  if (found == keys_.end()) return false;
  const bool reserved = reserved_.contains(ip) || reserved_.contains(ip.with_scope(0));
  return (found->second.anywhere && !reserved) ||
         std::ranges::any_of(found->second.networks, [&](const pmd_glue::Prefix& network) {
           return network.contains(ip) && (network.is_one_address() || !reserved);
         });
}

}  // namespace tagwire::transport
