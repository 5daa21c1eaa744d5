// The state that all cores of one DPDK link share, and the thread that watches its port.
#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "pmd_glue/dpdk/address_claim.hpp"
#include "pmd_glue/dpdk/hand_off.hpp"
#include "pmd_glue/dpdk/steering.hpp"

namespace tagwire::pmd_glue {

// After a fault it closes the port and opens it again, with its rules. The cores must let go of the port
// first. For that it counts *phases*: the port is theirs in an even one, and each core reports the last that
// it has seen.
class Device final : public PortControl {
 public:
  // A core's place at the device.
  struct Seat {
    static constexpr std::uint64_t kEmpty = ~std::uint64_t{0};
    std::atomic<std::uint64_t> seen{kEmpty};
    UniqueFd bell = make_bell();  // it rings when a phase starts
  };

  Device(const DriverOptions& options, std::unique_ptr<PortDriver> opened);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  // Call once each core has its seat. Throws `LinkError`.
  void start_watching();
  [[nodiscard]] std::uint64_t phase() const { return phase_.load(std::memory_order_acquire); }
  [[nodiscard]] LinkStatus status() const;

  [[nodiscard]] Facts facts() const override { return driver->port().facts(); }
  [[nodiscard]] std::vector<Xstat> xstats() const override { return driver->port().xstats(); }
  [[nodiscard]] std::vector<PoolUse> pools() const override { return driver->port().pool_use(); }
  [[nodiscard]] std::vector<Flow> flows() const override { return steering.list(); }
  void validate_flow(const FlowRule& rule) override { steering.validate(rule); }
  std::uint32_t create_flow(const FlowRule& rule) override { return steering.add(rule); }
  void destroy_flow(std::uint32_t id) override { steering.remove(id); }

  const std::unique_ptr<PortDriver> driver;
  Steering steering;
  AddressClaim claim{*driver};
  std::deque<HandOff> hand_offs;  // none for a single core
  std::deque<Seat> seats;

 private:
  bool rest(std::chrono::milliseconds time);
  void watch();
  void recover(const char* fault, PortDriver::Time deadline);
  std::optional<std::string> try_to_reopen();
  void start_phase();

  std::string link_;
  std::atomic<std::uint64_t> phase_{0};
  mutable std::mutex mutex_;  // for the four below
  std::condition_variable stop_asked_;
  bool stopping_ = false;
  std::string fault_;
  std::string broken_;
  std::thread watcher_;
};

}  // namespace tagwire::pmd_glue
