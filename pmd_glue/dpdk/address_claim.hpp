// Makes sure that no other host has a link's own address, and then announces it (RFC 5227).
#pragma once

#include <mutex>

#include "pmd_glue/dpdk/port_driver.hpp"

namespace tagwire::pmd_glue {

// It starts anew whenever the carrier comes back. An address that another host has is not announced, which
// would take that host's traffic, and is probed again each second.
class AddressClaim {
 public:
  enum class Step : std::uint8_t { none, probe, announce };

  explicit AddressClaim(const PortDriver& driver) : driver_(driver) {}

  // For the first core, which sends what this says.
  Step take_step(PortDriver::Time now);

  // These two are for any thread.
  void on_rival(const Station& rival);
  void describe(LinkStatus& status) const;

 private:
  [[nodiscard]] bool applies() const;

  const PortDriver& driver_;
  PortDriver::Time due_;
  std::atomic<std::uint64_t> carrier_changes_{0};
  std::atomic<int> steps_{0};
  mutable std::mutex mutex_;
  std::optional<Station> rival_;
};

}  // namespace tagwire::pmd_glue
