#pragma once

#include <chrono>

#include "pmd_glue/port.hpp"
#include "pmd_glue/routes.hpp"

namespace tagwire::pmd_glue {

// A started port, with what is particular to its kind of link.
class Medium {
 public:
  using Time = std::chrono::steady_clock::time_point;

  virtual ~Medium() = default;

  [[nodiscard]] virtual Port& port() = 0;

  // Keeps others from a UDP port. Returns 0, or an errno value.
  virtual int reserve_port(std::uint16_t /*port*/) { return 0; }
  virtual void release_port(std::uint16_t /*port*/) {}

  // Called now and then while nothing arrives. It may change `carrier`.
  virtual void tend(Time /*now*/) {}

  std::uint32_t ip = 0;
  std::uint32_t mtu = 0;
  std::vector<Route> routes;
  bool owns_address = true;  // false where the kernel answers ARP and pings for it
  bool carrier = true;       // while false, the port must not be polled
};

// The parts of `LinkOptions`, checked.
struct MediumOptions {
  std::string link;
  std::string argument;  // what follows the colon
  std::uint32_t ip = 0;  // 0 for the link's own
  std::uint32_t mtu = 0;
  bool tagged = false;  // on a VLAN
};

// Each throws `LinkError`.
std::unique_ptr<Medium> open_memif(const MediumOptions& options);
std::unique_ptr<Medium> open_af_packet(const MediumOptions& options);
std::unique_ptr<Medium> open_vdev(const MediumOptions& options);

inline constexpr std::uint32_t kStandardMtu = 1500;

// Buffers of one of two sizes hold a whole frame, with what a driver puts before it.
constexpr std::size_t frame_room_for(std::uint32_t mtu) { return mtu <= 1900 ? 2048 : 9216; }

// Throws unless the port starts.
void start_or_throw(Port& port, const std::string& link);

}  // namespace tagwire::pmd_glue
