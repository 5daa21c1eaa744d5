// The interface through which an operator inspects a DPDK port and changes its flow rules.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "pmd_glue/flow_rule.hpp"

namespace tagwire::pmd_glue {

using Mac = std::array<std::uint8_t, 6>;

// It is for any thread, and may wait for the NIC's firmware.
class PortControl {
 public:
  struct Facts {
    std::string driver;
    Mac mac{};
    std::uint32_t speed_mbps = 0;  // 0 if it is not known
    std::size_t queues = 0;
    int numa_node = -1;
    bool checksum_offload = false;
  };
  struct Xstat {
    std::string name;
    std::uint64_t value = 0;
  };
  struct PoolUse {
    std::uint64_t used = 0;
    std::uint64_t size = 0;
  };
  struct Flow {
    std::optional<std::uint32_t> id;  // none for an endpoint's own
    FlowRule rule;
  };

  [[nodiscard]] virtual Facts facts() const = 0;
  [[nodiscard]] virtual std::vector<Xstat> xstats() const = 0;
  [[nodiscard]] virtual std::vector<PoolUse> pools() const = 0;

  [[nodiscard]] virtual std::vector<Flow> flows() const = 0;
  // These three throw `LinkError`.
  virtual void validate_flow(const FlowRule& rule) = 0;
  virtual std::uint32_t create_flow(const FlowRule& rule) = 0;
  virtual void destroy_flow(std::uint32_t id) = 0;

 protected:
  ~PortControl() = default;
};

}  // namespace tagwire::pmd_glue
