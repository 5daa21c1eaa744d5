// Parses and writes the headers from Ethernet up to UDP, and computes their checksums.
#include "pmd_glue/net/frame.hpp"

#include <arpa/inet.h>
#include <netinet/if_ether.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>

#include <algorithm>
#include <cstring>

namespace tagwire::pmd_glue {
namespace {

template <class Header>
Header load(std::span<const std::byte> bytes) {
  Header header;
  std::memcpy(&header, bytes.data(), sizeof header);
  return header;
}

template <class Header>
std::byte* store(std::byte* out, const Header& header) {
  std::memcpy(out, &header, sizeof header);
  return out + sizeof header;
}

std::uint16_t fold(std::uint64_t sum) {
  sum = (sum & 0xffffffff) + (sum >> 32);
  sum = (sum & 0xffff) + (sum >> 16);
  sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<std::uint16_t>(sum + (sum >> 16));
}

std::uint16_t sum_of(std::span<const std::byte> bytes) {
  std::uint64_t sum = 0;
  for (; bytes.size() >= 4; bytes = bytes.subspan(4)) sum += load<std::uint32_t>(bytes);
  for (std::size_t at = 0; at < bytes.size(); ++at) sum += static_cast<std::uint64_t>(bytes[at]) << (8 * at);
  return fold(sum);
}

bool checksum_holds(std::span<const std::byte> bytes) { return sum_of(bytes) == 0xffff; }

// A VLAN's priority is the top three bits of the DSCP, as switches map it by default.
std::byte* write_ethernet(std::byte* out, const Mac& to, const Self& self, std::uint16_t type) {
  out = store(store(out, to), self.mac);
  if (self.vlan != 0)
    out = store(out, htonl((std::uint32_t{ETHERTYPE_VLAN} << 16) | ((self.dscp >> 3U) << 13) | self.vlan));
  return store(out, htons(type));
}

// As words, so that the checksum comes from registers.
std::byte* write_ipv4(std::byte* out, const Self& self, std::uint32_t to, std::uint32_t protocol,
                      std::size_t payload) {
  const std::uint32_t tos = (std::uint32_t{self.dscp} << 2) | (protocol == IPPROTO_UDP ? IPTOS_ECN_ECT0 : 0);
  const std::uint32_t first =
      (0x45U << 24) | (tos << 16) | static_cast<std::uint32_t>(sizeof(iphdr) + payload);
  const std::uint32_t second = IP_DF;
  const std::uint32_t third = (std::uint32_t{IPDEFTTL} << 24) | (protocol << 16);
  const std::uint32_t checksum = ~fold(std::uint64_t{first} + second + third + self.ip + to) & 0xffffU;
  for (const std::uint32_t word : {first, second, third | checksum, self.ip, to})
    out = store(out, htonl(word));
  return out;
}

FrameKind parse_icmp(std::span<std::byte> message, std::uint32_t from, Datagram& datagram) {
  if (message.size() < sizeof(icmphdr) || !checksum_holds(message)) return FrameKind::malformed;
  if (load<icmphdr>(message).type != ICMP_ECHO) return FrameKind::foreign;
  datagram = {.from = {.ip = from}, .payload = message};
  return FrameKind::echo;
}

Station read_station(const std::uint8_t* mac, const std::uint8_t* ip) {
  Station station;
  std::memcpy(station.mac.data(), mac, station.mac.size());
  std::memcpy(&station.ip, ip, sizeof station.ip);
  station.ip = ntohl(station.ip);
  return station;
}

FrameKind parse_arp(std::span<const std::byte> packet, const Station& self, Arp& arp) {
  if (packet.size() < sizeof(ether_arp)) return FrameKind::malformed;
  const auto header = load<ether_arp>(packet);
  const std::uint16_t operation = ntohs(header.arp_op);
  arp = {.request = operation == ARPOP_REQUEST,
         .sender = read_station(header.arp_sha, header.arp_spa),
         .target = read_station(header.arp_tha, header.arp_tpa)};
  const bool ours = header.arp_hrd == htons(ARPHRD_ETHER) && header.arp_pro == htons(ETHERTYPE_IP) &&
                    header.arp_hln == ETH_ALEN && header.arp_pln == 4 &&
                    (arp.request || operation == ARPOP_REPLY) && arp.target.ip == self.ip &&
                    (arp.sender.mac[0] & 1) == 0;
  return ours ? FrameKind::arp : FrameKind::foreign;
}

FrameKind parse_ipv4(std::span<std::byte> packet, const Station& self, Datagram& datagram) {
  if (packet.size() < sizeof(iphdr)) return FrameKind::malformed;
  const auto ip = load<iphdr>(packet);
  const std::size_t header_size = std::size_t{ip.ihl} * 4;
  const std::size_t total = ntohs(ip.tot_len);
  if (ip.version != 4 || header_size < sizeof ip) return FrameKind::malformed;
  if (ntohl(ip.daddr) != self.ip || (ip.protocol != IPPROTO_UDP && ip.protocol != IPPROTO_ICMP))
    return FrameKind::foreign;
  if (total < header_size || total > packet.size() || !checksum_holds(packet.first(header_size))) {
    return FrameKind::malformed;
  }
  if ((ntohs(ip.frag_off) & (IP_MF | IP_OFFMASK)) != 0) return FrameKind::fragment;

  const auto segment = packet.subspan(header_size, total - header_size);
  if (ip.protocol == IPPROTO_ICMP) return parse_icmp(segment, ntohl(ip.saddr), datagram);
  if (segment.size() < sizeof(udphdr)) return FrameKind::malformed;
  const auto udp = load<udphdr>(segment);
  if (ntohs(udp.len) != segment.size() || udp.source == 0 || ip.saddr == 0) return FrameKind::malformed;
  datagram = {.from = {ntohl(ip.saddr), ntohs(udp.source)},
              .port = ntohs(udp.dest),
              .congestion_mark = IPTOS_ECN(ip.tos) == IPTOS_ECN_CE,
              .payload = segment.subspan(sizeof udp)};
  return FrameKind::datagram;
}

}  // namespace

FrameKind parse_frame(std::span<std::byte> frame, std::uint16_t vlan, const Self& self, Datagram& datagram,
                      Arp& arp) {
  if (frame.size() < kEthernetSize) return FrameKind::malformed;
  auto type = ntohs(load<std::uint16_t>(frame.subspan(2 * sizeof(Mac))));
  auto packet = frame.subspan(kEthernetSize);
  if (type == ETHERTYPE_VLAN && vlan == 0) {
    if (packet.size() < kVlanTagSize) return FrameKind::malformed;
    vlan = ntohs(load<std::uint16_t>(packet)) & 0xfff;
    type = ntohs(load<std::uint16_t>(packet.subspan(2)));
    packet = packet.subspan(kVlanTagSize);
  }
  if (vlan != self.vlan) return FrameKind::foreign;
  const bool to_us = std::memcmp(frame.data(), self.mac.data(), sizeof(Mac)) == 0;
  if (type == ETHERTYPE_IP && to_us) return parse_ipv4(packet, self, datagram);
  if (type == ETHERTYPE_ARP && (to_us || load<Mac>(frame) == kBroadcastMac))
    return parse_arp(packet, self, arp);
  return FrameKind::foreign;
}

void write_udp_headers(std::byte* frame, const Self& self, std::uint16_t from_port, const Mac& next_hop,
                       UdpAddress to, std::size_t payload) {
  const auto length = static_cast<std::uint32_t>(sizeof(udphdr) + payload);
  std::byte* out =
      write_ipv4(write_ethernet(frame, next_hop, self, ETHERTYPE_IP), self, to.ip, IPPROTO_UDP, length);
  // The checksum is left 0.
  store(store(out, htonl((std::uint32_t{from_port} << 16) | to.port)), htonl(length << 16));
}

void write_arp(std::byte* frame, const Self& self, bool request, const Station& target) {
  std::fill_n(frame, kArpFrameSize, std::byte{0});
  std::byte* out = write_ethernet(frame, request ? kBroadcastMac : target.mac, self, ETHERTYPE_ARP);
  out = store(out, arphdr{.ar_hrd = htons(ARPHRD_ETHER),
                          .ar_pro = htons(ETHERTYPE_IP),
                          .ar_hln = ETH_ALEN,
                          .ar_pln = 4,
                          .ar_op = htons(request ? ARPOP_REQUEST : ARPOP_REPLY)});
  for (const Station& station : {Station{self.mac, self.ip}, target})
    out = store(store(out, station.mac), htonl(station.ip));
}

std::size_t write_echo_reply(std::byte* frame, const Self& self, const Station& to,
                             std::span<const std::byte> request) {
  const std::span reply(write_ipv4(write_ethernet(frame, to.mac, self, ETHERTYPE_IP), self, to.ip,
                                   IPPROTO_ICMP, request.size()),
                        request.size());
  std::ranges::copy(request, reply.begin());
  // The type, code and checksum.
  store(reply.data(), std::uint32_t{ICMP_ECHOREPLY});
  store(&reply[2], static_cast<std::uint16_t>(~sum_of(reply)));
  return static_cast<std::size_t>(reply.data() + reply.size() - frame);
}

}  // namespace tagwire::pmd_glue
