// The kernel's own choice of the next hop, for a DPDK link that shares its interface.
#pragma once

#include "pmd_glue/net/kernel_network.hpp"

namespace tagwire::pmd_glue {

// It asks the kernel once for each destination, and again when a route has changed. It is for one core.
class KernelRoutes {
 public:
  // `version` grows with each change. `source` is none unless the kernel has the link's address.
  Ip next_hop(const Ip& ip, const Ip& source, int interface, std::uint32_t version) {
    Set& set = sets_[ip.hash() >> (64 - kBits)];
    auto* const found = std::ranges::find(set, ip, &Entry::ip);
    if (found == set.end()) std::shift_right(set.begin(), set.end(), 1);
    Entry& entry = found != set.end() ? *found : set.front();
    if (found == set.end() || entry.version != version) [[unlikely]] {
      const Ip gateway = kernel_.route_to(ip, source, interface).value_or(KernelRoute{}).gateway;
      entry = {ip, (gateway ? gateway : ip).with_scope(0), version};
    }
    return entry.hop;
  }

 private:
  static constexpr unsigned kBits = 12;

  struct Entry {
    Ip ip;
    Ip hop;
    std::uint32_t version = 0;
  };

  // Peers whose hashes collide must not evict each other at every packet. The newest is first.
  using Set = std::array<Entry, 8>;

  KernelNetwork kernel_;
  std::vector<Set> sets_{std::size_t{1} << kBits};
};

}  // namespace tagwire::pmd_glue
