// The kernel's interfaces, addresses, routes and neighbours, as netlink reports them.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "pmd_glue/net/frame.hpp"

struct mnl_socket;  // NOLINT(readability-identifier-naming): libmnl's name
struct nlmsghdr;    // NOLINT(readability-identifier-naming): the kernel's

namespace tagwire::pmd_glue {

struct Interface {
  struct Address {
    Ip ip;
    unsigned length = 0;  // of its network's prefix
    bool lasting = true;  // not a temporary or deprecated one
    bool usable = true;   // the kernel has made sure that no other host has it
  };

  [[nodiscard]] bool has(const Ip& ip) const;

  int index = 0;
  int master = 0;  // the index of its bridge or bond
  int parent = 0;  // that of the interface beneath a VLAN, if it is in this namespace
  std::string name;
  std::string kind;  // such as "bridge" or "wireguard"; empty for a NIC
  std::uint32_t mtu = 0;
  Mac mac{};
  std::uint16_t vlan = 0;   // of an 802.1Q interface
  bool plain_bond = false;  // a bond that has one MAC address, and sends each frame on one member
  bool standby = false;     // its bond does not send on it
  bool promiscuous = false;
  bool up = false;
  bool carrier = false;
  bool loopback = false;
  bool has_neighbours = false;  // it uses ARP and neighbour discovery
  std::vector<Address> addresses;
};

// The way that the kernel would send a packet.
struct KernelRoute {
  int interface = 0;
  Ip source;
  Ip gateway;
};

using NetlinkSocket = std::unique_ptr<mnl_socket, int (*)(mnl_socket*)>;

// It keeps its socket, so it answers even when the process has no descriptor to spare. It is for one thread
// at a time.
class KernelNetwork {
 public:
  // Throws `LinkError`.
  KernelNetwork();

  [[nodiscard]] std::vector<Interface> interfaces() const;
  // By name, or else an interface with index 0.
  [[nodiscard]] Interface interface(std::string_view name) const;
  // 0 if there is no such interface. Any thread may ask, and it does not wait for a NIC that is being reset.
  [[nodiscard]] std::uint32_t mtu_of(const std::string& name) const;
  // Nothing if it has no route there. A source address and an interface narrow the choice.
  [[nodiscard]] std::optional<KernelRoute> route_to(const Ip& ip, const Ip& source = {},
                                                    int interface = 0) const;
  // The neighbours that an operator has entered for this interface, which may answer no lookup.
  [[nodiscard]] std::vector<Station> permanent_neighbours(int interface) const;
  void add_permanent_neighbour(int interface, const Station& station) const;
  [[nodiscard]] Neighbour neighbour(const Ip& ip) const;

 private:
  void ask(nlmsghdr& request, const std::function<void(const nlmsghdr&)>& take) const;
  void dump(std::uint16_t type, std::size_t header, const std::function<void(const nlmsghdr&)>& take) const;

  NetlinkSocket socket_;
  mutable std::vector<std::uint32_t> buffer_ = std::vector<std::uint32_t>(8 << 10);
};

// Hears when an interface, its addresses, a route or a rule changes.
class KernelChanges {
 public:
  // Throws `LinkError`.
  KernelChanges();

  // Whether any has since the last call.
  bool take();

 private:
  NetlinkSocket socket_;
};

}  // namespace tagwire::pmd_glue
