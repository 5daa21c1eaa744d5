// Ethernet, VLAN, ARP, IPv4, IPv6, ICMP, neighbour discovery and UDP headers.
#pragma once

#include <array>

#include "pmd_glue/link.hpp"

namespace tagwire::pmd_glue {

inline constexpr Mac kBroadcastMac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

inline constexpr std::size_t kEthernetSize = 14;
inline constexpr std::size_t kVlanTagSize = 4;
// Enough for an ARP or neighbour discovery frame.
inline constexpr std::size_t kMaxLookupFrame = 128;

struct Station {
  Mac mac{};
  Ip ip;
};

// A DPDK link's addresses. It has one of each family at most.
struct LinkAddresses {
  [[nodiscard]] const Ip& for_peer(const Ip& peer) const { return peer.is_v4() ? v4 : v6; }
  // The one that endpoints announce.
  [[nodiscard]] const Ip& first() const { return v4 ? v4 : v6; }
  // It does nothing if that family has one already.
  void add(const Ip& ip) {
    if (Ip& place = ip.is_v4() ? v4 : v6; !place) place = ip.with_scope(0);
  }

  Ip v4{};
  Ip v6{};
  Ip link_local{};  // the kernel's, from which a link with no IPv6 address asks for an IPv6 router
};

// This node on its link.
struct Self : LinkAddresses {
  Mac mac{};
  std::uint16_t vlan = 0;
  std::uint8_t dscp = 0;

  [[nodiscard]] std::size_t ethernet_size() const { return kEthernetSize + (vlan != 0 ? kVlanTagSize : 0); }
};

// An ARP or neighbour discovery message: a question about this node's address, the answer to one of its own,
// or a host's announcement. The sender may claim this node's own address.
struct Lookup {
  bool request = false;
  Station sender;  // without an IP address, it asks whether the address is taken
  bool v4 = true;
  bool announcement = false;
};

struct Datagram : Origin {
  std::span<std::byte> payload;
};

enum class FrameKind : std::uint8_t {
  datagram,
  lookup,
  echo,       // a ping, whose ICMP message is the datagram's payload
  foreign,    // sound, but for another host or protocol
  fragment,   // Tagwire never fragments
  malformed,  // too short, or with lengths or a checksum that don't add up
};

// Fills `datagram` or `lookup`, as the result says. The UDP checksum is not looked at: the transport
// checks every packet itself, and a kernel sender on a virtual link leaves it unfinished.
// `vlan` is that of a tag which the port has stripped, or 0.
FrameKind parse_frame(std::span<std::byte> frame, std::uint16_t vlan, const Self& self, Datagram& datagram,
                      Lookup& lookup);

// Writes the Ethernet, IP and UDP headers before a payload. The UDP checksum is left 0.
void write_udp_headers(std::byte* frame, const Self& self, std::uint16_t from_port, const Mac& next_hop,
                       const UdpAddress& to, std::size_t payload);
// IPv6 demands the checksum. `packet` starts at the IPv6 header.
void write_udp_checksum(std::span<std::byte> packet);

// These return the frame's size. A probe asks whether another host has this node's address of that family.
std::size_t write_probe(std::byte* frame, const Self& self, bool v4);
std::size_t write_announcement(std::byte* frame, const Self& self, bool v4);
std::size_t write_lookup(std::byte* frame, const Self& self, const Ip& wanted);
std::size_t write_lookup_reply(std::byte* frame, const Self& self, const Lookup& request);
std::size_t write_echo_reply(std::byte* frame, const Self& self, const Station& to,
                             std::span<const std::byte> request);

// The multicast group on which an IPv6 address is asked for.
Ip solicited_node(const Ip& ip);

}  // namespace tagwire::pmd_glue
