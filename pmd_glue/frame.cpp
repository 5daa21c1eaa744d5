#include "pmd_glue/frame.hpp"

#include <arpa/inet.h>
#include <netinet/if_ether.h>
#include <netinet/ip.h>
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

bool checksum_holds(std::span<const std::byte> header) {
  std::uint64_t sum = 0;
  for (std::size_t at = 0; at < header.size(); at += 4) sum += load<std::uint32_t>(header.subspan(at));
  return fold(sum) == 0xffff;
}

std::byte* write_ethernet(std::byte* out, const Mac& to, const Mac& from, std::uint16_t type) {
  return store(store(store(out, to), from), htons(type));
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
  if (ntohl(ip.daddr) != self.ip || ip.protocol != IPPROTO_UDP) return FrameKind::foreign;
  if (total < header_size || total > packet.size() || !checksum_holds(packet.first(header_size))) {
    return FrameKind::malformed;
  }
  if ((ntohs(ip.frag_off) & (IP_MF | IP_OFFMASK)) != 0) return FrameKind::fragment;

  const auto segment = packet.subspan(header_size, total - header_size);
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

FrameKind parse_frame(std::span<std::byte> frame, const Station& self, Datagram& datagram, Arp& arp) {
  if (frame.size() < kEthernetSize) return FrameKind::malformed;
  const auto type = ntohs(load<std::uint16_t>(frame.subspan(2 * sizeof(Mac))));
  const bool to_us = std::memcmp(frame.data(), self.mac.data(), sizeof(Mac)) == 0;
  if (type == ETHERTYPE_IP && to_us) return parse_ipv4(frame.subspan(kEthernetSize), self, datagram);
  if (type == ETHERTYPE_ARP && (to_us || load<Mac>(frame) == kBroadcastMac)) {
    return parse_arp(frame.subspan(kEthernetSize), self, arp);
  }
  return FrameKind::foreign;
}

void write_udp_headers(std::byte* frame, const Station& self, std::uint16_t from_port, const Mac& next_hop,
                       UdpAddress to, std::size_t payload) {
  // The IPv4 header as words, so that its checksum comes from registers.
  const std::uint32_t first = (0x45U << 24) | static_cast<std::uint32_t>(kIpUdpOverhead + payload);
  const std::uint32_t second = IP_DF;
  const std::uint32_t third = (std::uint32_t{IPDEFTTL} << 24) | (std::uint32_t{IPPROTO_UDP} << 16);
  const std::uint32_t checksum = ~fold(std::uint64_t{first} + second + third + self.ip + to.ip) & 0xffffU;
  const std::uint32_t ports = (std::uint32_t{from_port} << 16) | to.port;
  const auto length_and_no_checksum = static_cast<std::uint32_t>((sizeof(udphdr) + payload) << 16);

  std::byte* out = write_ethernet(frame, next_hop, self.mac, ETHERTYPE_IP);
  for (const std::uint32_t word :
       {first, second, third | checksum, self.ip, to.ip, ports, length_and_no_checksum}) {
    out = store(out, htonl(word));
  }
}

void write_arp(std::byte* frame, const Arp& arp) {
  std::fill_n(frame, kArpFrameSize, std::byte{0});
  std::byte* out =
      write_ethernet(frame, arp.request ? kBroadcastMac : arp.target.mac, arp.sender.mac, ETHERTYPE_ARP);
  out = store(out, arphdr{.ar_hrd = htons(ARPHRD_ETHER),
                          .ar_pro = htons(ETHERTYPE_IP),
                          .ar_hln = ETH_ALEN,
                          .ar_pln = 4,
                          .ar_op = htons(arp.request ? ARPOP_REQUEST : ARPOP_REPLY)});
  for (const Station& station : {arp.sender, arp.target})
    out = store(store(out, station.mac), htonl(station.ip));
}

}  // namespace tagwire::pmd_glue
