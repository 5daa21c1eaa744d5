// The interface that each kind of DPDK link implements, and the functions that open them.
#pragma once

#include <atomic>
#include <chrono>

#include "pmd_glue/dpdk/port.hpp"
#include "pmd_glue/net/routes.hpp"

namespace tagwire::pmd_glue {

// A started port, with what is particular to its kind of link.
class PortDriver {
 public:
  using Time = std::chrono::steady_clock::time_point;

  virtual ~PortDriver() = default;

  [[nodiscard]] virtual Port& port() = 0;

  // Keeps others from a UDP port. Returns 0, or an errno value. For one thread at a time.
  virtual int reserve_port(std::uint16_t /*port*/) { return 0; }
  virtual void release_port(std::uint16_t /*port*/) {}

  // The first core calls this now and then, while nothing arrives.
  virtual void tend(Time /*now*/) {}
  // Another thread calls this ten times a second.
  virtual void watch() { set_carrier(port().link_up()); }

  // While it is false, the port is not polled.
  [[nodiscard]] bool carrier() const { return changes() % 2 == 0; }
  [[nodiscard]] std::uint64_t changes() const { return changes_.load(std::memory_order_relaxed); }

  std::uint32_t ip = 0;
  std::uint32_t mtu = 0;
  std::vector<Route> routes;
  bool owns_address = true;  // false where the kernel answers ARP and pings for it
  int arp_interface = 0;     // the index of the kernel's interface, if the port never sees an ARP reply

 protected:
  void set_carrier(bool up) {
    if (up != carrier()) ++changes_;
  }

 private:
  std::atomic<std::uint64_t> changes_{0};
};

// The parts of `LinkOptions`, checked.
struct DriverOptions {
  std::string link;
  std::string argument;  // what follows the colon
  std::uint32_t ip = 0;  // 0 for the link's own
  std::uint32_t mtu = 0;
  std::uint16_t vlan = 0;
  std::vector<int> cpus;
  bool spin = false;
};

// Each throws `LinkError`.
std::unique_ptr<PortDriver> open_memif(const DriverOptions& options);
std::unique_ptr<PortDriver> open_af_packet(const DriverOptions& options);
std::unique_ptr<PortDriver> open_af_xdp(const DriverOptions& options);
std::unique_ptr<PortDriver> open_vdev(const DriverOptions& options);
std::unique_ptr<PortDriver> open_pci(const DriverOptions& options);

inline constexpr std::uint32_t kStandardMtu = 1500;

// Buffers of one of two sizes hold a whole frame, with what a driver puts before it.
constexpr std::size_t frame_room_for(std::uint32_t mtu) { return mtu <= 1900 ? 2048 : 9216; }

}  // namespace tagwire::pmd_glue
