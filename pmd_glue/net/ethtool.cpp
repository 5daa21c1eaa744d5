// Asks an interface's driver, through the ethtool ioctl.
#include "pmd_glue/net/ethtool.hpp"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::pmd_glue {
namespace {

template <class Query>
bool ask_driver(const std::string& interface, Query& query) {
  ifreq request{};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_data = reinterpret_cast<char*>(&query);
  return ioctl(UniqueFd(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)).get(), SIOCETHTOOL, &request) == 0;
}

// `kind` is "rx-" or "tx-".
std::uint32_t count_queues(const std::string& interface, std::string_view kind) {
  std::error_code ignored;
  const std::filesystem::directory_iterator queues("/sys/class/net/" + interface + "/queues", ignored);
  const auto count =
      std::count_if(begin(queues), end(queues), [&](const std::filesystem::directory_entry& queue) {
        return queue.path().filename().string().starts_with(kind);
      });
  return std::max(static_cast<std::uint32_t>(count), 1U);
}

}  // namespace

Channels Channels::of(const std::string& interface) {
  ethtool_channels query{.cmd = ETHTOOL_GCHANNELS};
  if (!ask_driver(interface, query)) return {count_queues(interface, "rx-"), count_queues(interface, "tx-")};
  return {std::max(query.combined_count + query.rx_count, 1U),
          std::max(query.combined_count + query.tx_count, 1U), query.combined_count, query.max_combined};
}

// The kernel's own records end in arrays of no size, which C++ cannot embed.
bool is_on(const std::string& interface, std::string_view feature) {
  constexpr std::size_t kMost = 256;
  struct {
    std::uint32_t command = ETHTOOL_GSSET_INFO;
    std::uint32_t reserved = 0;
    std::uint64_t sets = 1U << ETH_SS_FEATURES;
    std::uint32_t count = 0;
  } size;
  struct {
    std::uint32_t command = ETHTOOL_GSTRINGS;
    std::uint32_t set = ETH_SS_FEATURES;
    std::uint32_t count = 0;
    std::array<std::array<char, ETH_GSTRING_LEN>, kMost> all{};
  } names;
  struct {
    std::uint32_t command = ETHTOOL_GFEATURES;
    std::uint32_t count = kMost / 32;
    std::array<ethtool_get_features_block, kMost / 32> blocks{};
  } states;
  if (!ask_driver(interface, size) || size.count > kMost || !ask_driver(interface, names) ||
      !ask_driver(interface, states))
    return false;
  for (std::size_t index = 0; index < size.count; ++index) {
    if (names.all[index].data() == feature)
      return ((states.blocks[index / 32].active >> (index % 32)) & 1) != 0;
  }
  return false;
}

std::uint32_t speed_mbps(const std::string& interface) {
  ethtool_cmd query{.cmd = ETHTOOL_GSET};
  const std::uint32_t speed = ask_driver(interface, query) ? ethtool_cmd_speed(&query) : 0;
  return speed != static_cast<std::uint32_t>(SPEED_UNKNOWN) ? speed : 0;
}

}  // namespace tagwire::pmd_glue
