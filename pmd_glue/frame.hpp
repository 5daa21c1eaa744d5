// Ethernet, ARP, IPv4 and UDP headers.
#pragma once

#include <array>

#include "pmd_glue/link.hpp"

namespace tagwire::pmd_glue {

using Mac = std::array<std::uint8_t, 6>;
inline constexpr Mac kBroadcastMac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

inline constexpr std::size_t kEthernetSize = 14;
inline constexpr std::size_t kUdpFrameOverhead = kEthernetSize + kIpUdpOverhead;
inline constexpr std::size_t kArpFrameSize = 60;

struct Station {
  Mac mac{};
  std::uint32_t ip = 0;
};

struct Arp {
  bool request = false;
  Station sender;
  Station target;
};

enum class FrameKind : std::uint8_t {
  datagram,
  arp,
  foreign,    // sound, but for another host or protocol
  fragment,   // Tagwire never fragments
  malformed,  // too short, or with lengths or a checksum that don't add up
};

// Fills `datagram` or `arp`, as the result says. The UDP checksum is not looked at: the transport
// checks every packet itself, and a kernel sender on a virtual link leaves it unfinished.
FrameKind parse_frame(std::span<std::byte> frame, const Station& self, Datagram& datagram, Arp& arp);

// Writes the `kUdpFrameOverhead` bytes before a payload.
void write_udp_headers(std::byte* frame, const Station& self, std::uint16_t from_port, const Mac& next_hop,
                       UdpAddress to, std::size_t payload);

// Writes `kArpFrameSize` bytes.
void write_arp(std::byte* frame, const Arp& arp);

}  // namespace tagwire::pmd_glue
