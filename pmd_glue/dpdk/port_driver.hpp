// The interface that each kind of DPDK link implements, and the functions that open them.
#pragma once

#include <atomic>
#include <chrono>

#include "pmd_glue/dpdk/port.hpp"
#include "pmd_glue/net/frame.hpp"
#include "pmd_glue/net/routes.hpp"

namespace tagwire::pmd_glue {

inline constexpr std::uint32_t kStandardMtu = 1500;

// The parts of `LinkOptions`, checked.
struct DriverOptions {
  std::string link;
  std::string argument;  // what follows the colon
  Ip ip{};               // none for the link's own
  std::uint32_t mtu = 0;
  std::uint16_t vlan = 0;
  std::vector<int> cpus;
  bool spin = false;
};

// An open port, with what is particular to its kind of link.
class PortDriver {
 public:
  using Time = std::chrono::steady_clock::time_point;

  explicit PortDriver(const DriverOptions& options)
      : mtu(options.mtu != 0 ? options.mtu : kStandardMtu), vlan(options.vlan) {}
  virtual ~PortDriver() = default;

  [[nodiscard]] virtual Port& port() = 0;

  // An endpoint has taken a UDP port, or given it back. For one thread at a time.
  virtual void use_port(std::uint16_t /*port*/, bool /*used*/) {}
  // A queue's core calls this when the kernel has refused a frame of its burst. Returns how many it drops.
  virtual std::size_t drop_refused(std::uint16_t /*queue*/) { return 0; }

  // The first core calls this now and then, while nothing arrives.
  virtual void tend(Time /*now*/) {}
  // Another thread calls this ten times a second. It sets the carrier, and returns why the port must be
  // opened again, or null.
  virtual const char* watch() = 0;
  // That thread then closes the port, and calls this. Throws `LinkError`.
  virtual void reopen() { port().open(); }
  // These two are for any thread.
  virtual void describe(LinkStatus& /*status*/) const {}
  [[nodiscard]] virtual std::optional<Mac> permanent_neighbour(const Ip& /*ip*/) const {
    return std::nullopt;
  }

  // While it is false, the port is not polled.
  [[nodiscard]] bool carrier() const { return changes() % 2 == 0; }
  [[nodiscard]] std::uint64_t changes() const { return changes_.load(std::memory_order_relaxed); }
  void set_carrier(bool up) {
    if (up != carrier()) ++changes_;
  }

  LinkAddresses addresses;
  std::uint32_t mtu;
  std::uint16_t vlan;
  std::vector<Prefix> networks;  // of its addresses, as far as they are known
  std::vector<Route> routes;     // with none, it follows the kernel's if it shares an untagged interface
  std::atomic<std::uint32_t> routes_version{1};  // of the kernel's
  int interface_index = 0;                       // of the kernel's interface, if it shares one
  bool owns_address = true;                      // false where the kernel answers ARP and pings for it
  bool sees_lookups = true;  // false if ARP and neighbour discovery go to the kernel alone
  bool takes_joined = true;
  bool has_neighbours = true;  // false between just two ends

 private:
  std::atomic<std::uint64_t> changes_{0};
};

// Each throws `LinkError`.
std::unique_ptr<PortDriver> open_memif(const DriverOptions& options);
std::unique_ptr<PortDriver> open_af_packet(const DriverOptions& options);
std::unique_ptr<PortDriver> open_af_xdp(const DriverOptions& options);
std::unique_ptr<PortDriver> open_vdev(const DriverOptions& options);
std::unique_ptr<PortDriver> open_pci(const DriverOptions& options);

// A buffer holds a whole frame, with what a driver puts before it.
constexpr std::size_t frame_room_for(std::uint32_t mtu) {
  return mtu <= 1900 ? 2048 : std::max(mtu, kMaxMtu) + 216;
}

}  // namespace tagwire::pmd_glue
