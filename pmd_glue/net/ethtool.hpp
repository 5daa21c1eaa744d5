// What an interface's driver says of its queues and offloads.
#pragma once

#include <cstdint>
#include <string>

namespace tagwire::pmd_glue {

// Of a driver that does not say, such as sfc or ixgbevf, they are counted in sysfs.
struct Channels {
  static Channels of(const std::string& interface);
  bool operator==(const Channels&) const = default;

  std::uint32_t receive = 1;
  std::uint32_t transmit = 1;
  std::uint32_t combined = 0;  // these count in both
  std::uint32_t most_combined = 0;
};

// `feature` is its name in `ethtool -k`, in the long form, such as rx-vlan-filter.
bool is_on(const std::string& interface, std::string_view feature);
// 0 if it is not known.
std::uint32_t speed_mbps(const std::string& interface);

}  // namespace tagwire::pmd_glue
