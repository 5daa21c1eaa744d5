// The public keys that a node connects with, and where each may appear.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "engine/base/types.hpp"

namespace tagwire::transport {

// A key with no networks may appear anywhere, and one with some only in those. A single address is also
// reserved: only the keys that name that very address may appear at it.
class AllowList {
 public:
  // A key may be added again, with more places.
  void add(const PublicKey& key, std::span<const pmd_glue::Prefix> networks = {});
  [[nodiscard]] bool allows(const PublicKey& key, const Ip& ip) const;
  // That any one key has.
  [[nodiscard]] std::size_t most_networks() const { return most_networks_; }

 private:
  struct Places {
    bool anywhere = false;
    std::vector<pmd_glue::Prefix> networks;
  };

  std::map<PublicKey, Places> keys_;
  std::set<Ip> reserved_;
  std::size_t most_networks_ = 0;
};

}  // namespace tagwire::transport
