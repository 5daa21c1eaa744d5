// Describes an `rte_flow` rule for arriving UDP, without DPDK's types.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "pmd_glue/ip/ip.hpp"

namespace tagwire::pmd_glue {

// A field that is left out matches anything.
struct FlowRule {
  // From testpmd's words: `[priority N] ingress pattern eth / ipv4 / udp dst is 9 / end actions drop / end`.
  // Throws `LinkError`.
  static FlowRule parse(std::span<const std::string> words);
  [[nodiscard]] std::string to_string() const;

  std::uint32_t priority = 0;
  bool ipv6 = false;
  std::optional<Ip> source_ip{};
  std::optional<Ip> destination_ip{};
  std::optional<std::uint16_t> source_port{};
  std::optional<std::uint16_t> destination_port{};
  std::optional<std::uint16_t> queue{};  // without one the packet is dropped
};

}  // namespace tagwire::pmd_glue
