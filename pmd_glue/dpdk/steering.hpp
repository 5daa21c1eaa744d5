// Steers the datagrams of each UDP port to the core that owns the port, with `rte_flow` rules.
#pragma once

#include <algorithm>
#include <map>
#include <mutex>

#include "pmd_glue/dpdk/port_driver.hpp"

struct rte_flow;  // NOLINT(readability-identifier-naming): DPDK's name

namespace tagwire::pmd_glue {

// A datagram that comes on another queue all the same is handed over, so a missing rule only costs time. For
// any thread.
class Steering {
 public:
  static constexpr std::size_t kNobody = 0xff;

  Steering(std::string link, PortDriver& driver, std::size_t cores);

  [[nodiscard]] bool is_taken(std::uint16_t port) const { return owner_of(port) != kNobody; }
  [[nodiscard]] std::size_t core_for(std::uint16_t port, std::span<const std::byte> datagram) const {
    const std::size_t owner = owner_of(port);
    if (owner < kMaxCores || owner == kNobody) [[likely]]
      return owner;
    const Group& group = groups_[owner - kMaxCores];
    return static_cast<std::uint8_t>(group.cores[Share{0, group.members}.member_for(datagram)] - 1);
  }

  // A free port for 0. Throws `LinkError`.
  std::uint16_t take(std::uint16_t port, Share share, std::size_t core);
  void release(std::uint16_t port, Share share);

  // Call these before the port closes, and when it is open again. The second throws `LinkError`.
  void drop_rules();
  void restore_rules();

  void describe(LinkStatus& status) const;

  // An operator's own rules. All but the first throw `LinkError`.
  [[nodiscard]] std::vector<PortControl::Flow> list() const;
  void validate(const FlowRule& rule);
  std::uint32_t add(const FlowRule& rule);
  void remove(std::uint32_t id);

 private:
  // The members of a port that is shared. Its rule leads to the queue of one, which passes on the others'
  // frames.
  struct Group {
    [[nodiscard]] bool empty() const {
      return std::ranges::all_of(cores, [](const auto& core) { return core == 0; });
    }

    std::atomic<std::uint8_t> members{1};
    std::array<std::atomic<std::uint8_t>, Share::kMostMembers> cores{};  // one more than each's
    std::size_t first_core = 0;
  };

  // A core, or from `kMaxCores` on a group.
  [[nodiscard]] std::size_t owner_of(std::uint16_t port) const {
    return static_cast<std::uint8_t>(owners_[port].load(std::memory_order_acquire) - 1);
  }
  [[nodiscard]] std::size_t core_of(std::uint16_t port) const {
    const std::size_t owner = owner_of(port);
    return owner < kMaxCores ? owner : groups_[owner - kMaxCores].first_core;
  }
  bool join(std::uint16_t port, Share share, std::size_t core);
  // One for each of the link's addresses.
  [[nodiscard]] std::vector<FlowRule> rules_for(std::uint16_t port, std::size_t core) const;
  // Validates the rule, and creates it if there is a place for its handle. Returns the driver's objection, if
  // any.
  std::optional<std::string> submit(const FlowRule& rule, rte_flow** handle);
  void submit_or_throw(const FlowRule& rule, rte_flow** handle);
  // None if the port refuses any, with the driver's reason in `refusal_`.
  std::vector<rte_flow*> create_rules(std::uint16_t port, std::size_t core);
  void destroy_rules(std::span<rte_flow* const> rules);

  std::string link_;
  PortDriver& driver_;
  std::size_t cores_;
  bool wants_rules_ = false;
  bool port_open_ = false;
  bool has_rules_ = false;
  bool by_address_ = false;
  mutable std::mutex mutex_;
  std::string refusal_;
  std::map<std::uint16_t, std::vector<rte_flow*>> rules_;  // by UDP port; empty where there is none
  std::map<std::uint32_t, std::pair<FlowRule, rte_flow*>> added_;
  std::uint32_t next_id_ = 0;
  std::array<std::atomic<std::uint8_t>, 65536> owners_{};  // one more than `owner_of`
  std::array<Group, 128> groups_;
};

// Ports that nobody asked for come from here.
inline constexpr std::uint16_t kFirstFreePort = 49152;
inline constexpr unsigned kFreePorts = 65536 - kFirstFreePort;

}  // namespace tagwire::pmd_glue
