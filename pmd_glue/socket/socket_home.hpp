// Where on this host a `udp` link's sockets are bound, and which address its endpoints announce.
#pragma once

#include <mutex>

#include "pmd_glue/net/own_addresses.hpp"

namespace tagwire::pmd_glue {

// A given address or `udp:PREFIX` binds to one address, and `udp:IFACE` to one interface. Otherwise the
// sockets take every address of both families, whichever the host has at the time. All cores of a link share
// one of these, and any thread may call it.
class SocketHome {
 public:
  // `address` and `mtu` may be left out. Throws `LinkError`.
  SocketHome(std::string link_name, const Ip& address, NetworkChoice choice, std::uint32_t mtu);

  [[nodiscard]] LinkAddress address() const;
  [[nodiscard]] LinkStatus status() const;
  [[nodiscard]] Neighbour neighbour(const Ip& ip) const;

  const std::string link;
  const std::uint32_t largest_mtu;  // the one that was given, or else the largest that there is
  Ip bound;                         // none for every address
  int interface = 0;                // 0 for every interface

 private:
  // It asks the kernel again if its last look is old.
  const std::vector<OwnAddress>& candidates() const;

  NetworkChoice choice_;
  bool follows_prefix_ = false;
  std::uint32_t given_mtu_;
  mutable std::mutex mutex_;
  KernelNetwork kernel_;
  mutable std::vector<OwnAddress> candidates_;
  mutable std::chrono::steady_clock::time_point stale_at_;
  mutable bool up_ = true;
  mutable std::uint64_t changes_ = 0;
};

}  // namespace tagwire::pmd_glue
