// The state that all cores of one DPDK link share.
#pragma once

#include <deque>

#include <rte_alarm.h>

#include "pmd_glue/dpdk/hand_off.hpp"
#include "pmd_glue/dpdk/steering.hpp"

namespace tagwire::pmd_glue {

class Device final : public PortControl {
 public:
  Device(const DriverOptions& options, std::unique_ptr<PortDriver> opened)
      : driver(std::move(opened)),
        steering(options.link, *driver, options.cpus.size()),
        hand_offs(options.cpus.size() > 1 ? options.cpus.size() : 0) {
    watch(driver.get());
  }
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device() { rte_eal_alarm_cancel(watch, driver.get()); }

  [[nodiscard]] Facts facts() const override { return driver->port().facts(); }
  [[nodiscard]] std::vector<Xstat> xstats() const override { return driver->port().xstats(); }
  [[nodiscard]] std::vector<PoolUse> pools() const override { return driver->port().pool_use(); }
  [[nodiscard]] std::vector<Flow> flows() const override { return steering.list(); }
  void validate_flow(const FlowRule& rule) override { steering.validate(rule); }
  std::uint32_t create_flow(const FlowRule& rule) override { return steering.add(rule); }
  void destroy_flow(std::uint32_t id) override { steering.remove(id); }

  const std::unique_ptr<PortDriver> driver;
  Steering steering;
  std::deque<HandOff> hand_offs;  // none for a single core

 private:
  static constexpr std::uint64_t kWatchPeriodUs = 100'000;

  // On DPDK's own thread.
  static void watch(void* driver) {
    static_cast<PortDriver*>(driver)->watch();
    rte_eal_alarm_set(kWatchPeriodUs, watch, driver);
  }
};

}  // namespace tagwire::pmd_glue
