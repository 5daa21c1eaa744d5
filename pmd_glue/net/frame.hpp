// Ethernet, VLAN, ARP, IPv4, ICMP and UDP headers.
#pragma once

#include <array>

#include "pmd_glue/link.hpp"

namespace tagwire::pmd_glue {

inline constexpr Mac kBroadcastMac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

inline constexpr std::size_t kEthernetSize = 14;
inline constexpr std::size_t kVlanTagSize = 4;
inline constexpr std::size_t kArpFrameSize = 60;

struct Station {
  Mac mac{};
  std::uint32_t ip = 0;
};

// This node on its link.
struct Self : Station {
  std::uint16_t vlan = 0;
  std::uint8_t dscp = 0;

  [[nodiscard]] std::size_t ethernet_size() const { return kEthernetSize + (vlan != 0 ? kVlanTagSize : 0); }
  [[nodiscard]] std::size_t udp_overhead() const { return ethernet_size() + kIpUdpOverhead; }
};

struct Arp {
  bool request = false;
  Station sender;
  Station target;
};

enum class FrameKind : std::uint8_t {
  datagram,
  arp,
  echo,       // a ping, whose ICMP message is the datagram's payload
  foreign,    // sound, but for another host or protocol
  fragment,   // Tagwire never fragments
  malformed,  // too short, or with lengths or a checksum that don't add up
};

// Fills `datagram` or `arp`, as the result says. The UDP checksum is not looked at: the transport
// checks every packet itself, and a kernel sender on a virtual link leaves it unfinished.
// `vlan` is that of a tag which the port has stripped, or 0.
FrameKind parse_frame(std::span<std::byte> frame, std::uint16_t vlan, const Self& self, Datagram& datagram,
                      Arp& arp);

// Writes the `udp_overhead` bytes before a payload.
void write_udp_headers(std::byte* frame, const Self& self, std::uint16_t from_port, const Mac& next_hop,
                       UdpAddress to, std::size_t payload);

// Writes `kArpFrameSize` bytes.
void write_arp(std::byte* frame, const Self& self, bool request, const Station& target);

// Answers the ICMP message `request`, and returns the frame's size.
std::size_t write_echo_reply(std::byte* frame, const Self& self, const Station& to,
                             std::span<const std::byte> request);

}  // namespace tagwire::pmd_glue
