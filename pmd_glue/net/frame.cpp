// Parses and writes the headers from Ethernet up to UDP, and computes their checksums.
#include "pmd_glue/net/frame.hpp"

#include <arpa/inet.h>
#include <netinet/icmp6.h>
#include <netinet/if_ether.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>

#include <algorithm>
#include <cstring>

namespace tagwire::pmd_glue {
namespace {

constexpr std::size_t kShortestFrame = 60;
// Neighbour discovery has this hop limit, which shows that no router has forwarded it.
constexpr std::uint8_t kOnLink = 255;
constexpr Ip kAllNodes({0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1});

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
  const std::size_t words = bytes.size() / 4;
  for (std::size_t word = 0; word < words; ++word) sum += load<std::uint32_t>(bytes.subspan(4 * word));
  for (std::size_t at = 4 * words; at < bytes.size(); ++at)
    sum += static_cast<std::uint64_t>(bytes[at]) << (8 * (at % 4));
  return fold(sum);
}

bool checksum_holds(std::span<const std::byte> bytes) { return sum_of(bytes) == 0xffff; }

// The sum over an IPv6 packet's addresses, length, protocol and payload.
std::uint16_t sum_with_pseudo_header(std::span<const std::byte> packet) {
  const auto header = load<ip6_hdr>(packet);
  return fold(std::uint64_t{sum_of(packet.subspan(offsetof(ip6_hdr, ip6_src)))} + header.ip6_plen +
              htons(header.ip6_nxt));
}

// The checksum's own field must be 0.
void finish_icmpv6(std::byte* packet, std::byte* end) {
  store(packet + sizeof(ip6_hdr) + offsetof(icmp6_hdr, icmp6_cksum),
        static_cast<std::uint16_t>(~sum_with_pseudo_header({packet, end})));
}

Ip ip_of(const in6_addr& address) { return Ip(std::bit_cast<Ip::Octets>(address)); }

Mac multicast_mac(const Ip& group) {
  const Ip::Octets octets = group.octets();
  return {0x33, 0x33, octets[12], octets[13], octets[14], octets[15]};
}

// A VLAN's priority is the top three bits of the DSCP, as switches map it by default.
std::byte* write_ethernet(std::byte* out, const Mac& to, const Self& self, std::uint16_t type) {
  out = store(store(out, to), self.mac);
  if (self.vlan != 0)
    out = store(out, htonl((std::uint32_t{ETHERTYPE_VLAN} << 16) | ((self.dscp >> 3U) << 13) | self.vlan));
  return store(out, htons(type));
}

std::uint32_t traffic_class(const Self& self, std::uint32_t protocol) {
  return (std::uint32_t{self.dscp} << 2) | (protocol == IPPROTO_UDP ? IPTOS_ECN_ECT0 : 0);
}

// As words, so that the checksum comes from registers.
std::byte* write_ipv4(std::byte* frame, const Self& self, const Station& to, std::uint32_t protocol,
                      std::size_t payload) {
  std::byte* out = write_ethernet(frame, to.mac, self, ETHERTYPE_IP);
  const std::uint32_t first = (0x45U << 24) | (traffic_class(self, protocol) << 16) |
                              static_cast<std::uint32_t>(sizeof(iphdr) + payload);
  const std::uint32_t second = IP_DF;
  const std::uint32_t third = (std::uint32_t{IPDEFTTL} << 24) | (protocol << 16);
  const std::uint32_t source = self.v4.to_v4();
  const std::uint32_t destination = to.ip.to_v4();
  const std::uint32_t checksum =
      ~fold(std::uint64_t{first} + second + third + source + destination) & 0xffffU;
  for (const std::uint32_t word : {first, second, third | checksum, source, destination})
    out = store(out, htonl(word));
  return out;
}

std::byte* write_ipv6(std::byte* frame, const Self& self, const Station& to, std::uint32_t protocol,
                      std::size_t payload, std::uint8_t hops = IPDEFTTL) {
  std::byte* out = write_ethernet(frame, to.mac, self, ETHERTYPE_IPV6);
  out = store(out, htonl((6U << 28) | (traffic_class(self, protocol) << 20)));
  out = store(out, htonl(static_cast<std::uint32_t>(payload << 16) | (protocol << 8) | hops));
  return store(store(out, self.v6.octets()), to.ip.with_scope(0).octets());
}

std::size_t write_arp(std::byte* frame, const Self& self, bool request, const Station& target) {
  std::fill_n(frame, kShortestFrame, std::byte{0});
  std::byte* out = write_ethernet(frame, request ? kBroadcastMac : target.mac, self, ETHERTYPE_ARP);
  out = store(out, arphdr{.ar_hrd = htons(ARPHRD_ETHER),
                          .ar_pro = htons(ETHERTYPE_IP),
                          .ar_hln = ETH_ALEN,
                          .ar_pln = 4,
                          .ar_op = htons(request ? ARPOP_REQUEST : ARPOP_REPLY)});
  for (const Station& station : {Station{self.mac, self.v4}, target})
    out = store(store(out, station.mac), htonl(station.ip.to_v4()));
  return kShortestFrame;
}

// A solicitation or an advertisement, with this node's MAC address as its one option unless it is a probe.
std::size_t write_discovery(std::byte* frame, const Self& self, const Station& to, std::uint8_t type,
                            std::uint32_t flags, const Ip& target) {
  std::byte* out =
      write_ipv6(frame, self, to, IPPROTO_ICMPV6, sizeof(nd_neighbor_advert) + (self.v6 ? 8 : 0), kOnLink);
  out = store(store(store(out, std::uint32_t{type}), flags), target.octets());
  const std::uint8_t option = type == ND_NEIGHBOR_SOLICIT ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR;
  if (self.v6) out = store(store(out, nd_opt_hdr{option, 1}), self.mac);
  finish_icmpv6(frame + self.ethernet_size(), out);
  return static_cast<std::size_t>(out - frame);
}

Station read_station(const std::uint8_t* mac, const std::uint8_t* ip) {
  Station station;
  std::memcpy(station.mac.data(), mac, station.mac.size());
  station.ip = Ip::v4(ntohl(load<std::uint32_t>(std::as_bytes(std::span(ip, 4)))));
  return station;
}

FrameKind parse_arp(std::span<const std::byte> packet, const Self& self, Lookup& lookup) {
  if (packet.size() < sizeof(ether_arp)) return FrameKind::malformed;
  const auto header = load<ether_arp>(packet);
  const std::uint16_t operation = ntohs(header.arp_op);
  const Station sender = read_station(header.arp_sha, header.arp_spa);
  const Ip target = read_station(header.arp_tha, header.arp_tpa).ip;
  const bool announces = sender.ip == target || sender.ip == self.v4;
  lookup = {.request = operation == ARPOP_REQUEST && !announces, .sender = sender, .announcement = announces};
  const bool ours = header.arp_hrd == htons(ARPHRD_ETHER) && header.arp_pro == htons(ETHERTYPE_IP) &&
                    header.arp_hln == ETH_ALEN && header.arp_pln == 4 &&
                    (operation == ARPOP_REQUEST || operation == ARPOP_REPLY) &&
                    (target == self.v4 || announces) && (sender.mac[0] & 1) == 0;
  return ours ? FrameKind::lookup : FrameKind::foreign;
}

// `lookup` comes with the frame's source, which an option in the message overrides.
FrameKind parse_discovery(const ip6_hdr& ip, std::span<const std::byte> message, const Self& self,
                          Lookup& lookup) {
  if (message.size() < sizeof(nd_neighbor_advert) || ip.ip6_hlim != kOnLink) return FrameKind::malformed;
  const auto header = load<nd_neighbor_advert>(message);
  const Ip target = ip_of(header.nd_na_target);
  lookup.v4 = false;
  lookup.request = header.nd_na_type == ND_NEIGHBOR_SOLICIT;
  lookup.sender.ip = lookup.request ? ip_of(ip.ip6_src) : target;
  for (auto options = message.subspan(sizeof header); !options.empty();) {
    const std::size_t size = options.size() < 8 ? 0 : std::size_t{8} * load<nd_opt_hdr>(options).nd_opt_len;
    if (size == 0 || size > options.size()) return FrameKind::malformed;
    if (load<nd_opt_hdr>(options).nd_opt_type ==
        (lookup.request ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR))
      lookup.sender.mac = load<Mac>(options.subspan(sizeof(nd_opt_hdr)));
    options = options.subspan(size);
  }
  lookup.announcement = !lookup.request && ip_of(ip.ip6_dst) == kAllNodes;
  const bool ours = ((lookup.request ? target : ip_of(ip.ip6_dst)) == self.v6 || lookup.announcement) &&
                    (lookup.sender.mac[0] & 1) == 0 && !lookup.sender.ip.is_v4();
  return ours ? FrameKind::lookup : FrameKind::foreign;
}

FrameKind parse_udp(std::span<std::byte> segment, const Ip& from, const Ip& to, bool marked,
                    Datagram& datagram) {
  if (segment.size() < sizeof(udphdr)) return FrameKind::malformed;
  const auto udp = load<udphdr>(segment);
  if (ntohs(udp.len) != segment.size() || udp.source == 0 || !from) return FrameKind::malformed;
  datagram = {{.ends = {{from, ntohs(udp.source)}, to}, .port = ntohs(udp.dest), .congestion_mark = marked},
              segment.subspan(sizeof udp)};
  return FrameKind::datagram;
}

FrameKind parse_ipv4(std::span<std::byte> packet, const Self& self, Datagram& datagram) {
  if (packet.size() < sizeof(iphdr)) return FrameKind::malformed;
  const auto ip = load<iphdr>(packet);
  const std::size_t header_size = std::size_t{ip.ihl} * 4;
  const std::size_t total = ntohs(ip.tot_len);
  if (ip.version != 4 || header_size < sizeof ip) return FrameKind::malformed;
  if (Ip::v4(ntohl(ip.daddr)) != self.v4 || (ip.protocol != IPPROTO_UDP && ip.protocol != IPPROTO_ICMP))
    return FrameKind::foreign;
  if (total < header_size || total > packet.size() || !checksum_holds(packet.first(header_size))) {
    return FrameKind::malformed;
  }
  if ((ntohs(ip.frag_off) & (IP_MF | IP_OFFMASK)) != 0) return FrameKind::fragment;

  const auto segment = packet.subspan(header_size, total - header_size);
  const Ip from = Ip::v4(ntohl(ip.saddr));
  if (ip.protocol == IPPROTO_UDP)
    return parse_udp(segment, from, self.v4, IPTOS_ECN(ip.tos) == IPTOS_ECN_CE, datagram);
  if (segment.size() < sizeof(icmphdr) || !checksum_holds(segment)) return FrameKind::malformed;
  datagram = {{.ends = {.remote = {from}}}, segment};
  return load<icmphdr>(segment).type == ICMP_ECHO ? FrameKind::echo : FrameKind::foreign;
}

// A packet with extension headers is somebody else's, unless it is a fragment.
[[gnu::noinline]] FrameKind parse_ipv6(std::span<std::byte> packet, const Self& self, Datagram& datagram,
                                       Lookup& lookup) {
  if (packet.size() < sizeof(ip6_hdr)) return FrameKind::malformed;
  const auto ip = load<ip6_hdr>(packet);
  const Ip from = ip_of(ip.ip6_src);
  const bool direct = ip_of(ip.ip6_dst) == self.v6;
  if (ip.ip6_vfc >> 4 != 6) return FrameKind::malformed;
  if (!direct && (ip.ip6_nxt != IPPROTO_ICMPV6 ||
                  (ip_of(ip.ip6_dst) != solicited_node(self.v6) && ip_of(ip.ip6_dst) != kAllNodes)))
    return FrameKind::foreign;
  if (ntohs(ip.ip6_plen) > packet.size() - sizeof ip || from.is_v4() || from.is_multicast() ||
      from.scope() != 0)
    return FrameKind::malformed;

  const auto segment = packet.subspan(sizeof ip, ntohs(ip.ip6_plen));
  if (ip.ip6_nxt == IPPROTO_UDP)
    return parse_udp(segment, from, self.v6, IPTOS_ECN(ntohl(ip.ip6_flow) >> 20) == IPTOS_ECN_CE, datagram);
  if (ip.ip6_nxt != IPPROTO_ICMPV6)
    return ip.ip6_nxt == IPPROTO_FRAGMENT ? FrameKind::fragment : FrameKind::foreign;
  if (segment.size() < sizeof(icmp6_hdr) ||
      sum_with_pseudo_header(packet.first(sizeof ip + segment.size())) != 0xffff)
    return FrameKind::malformed;
  const std::uint8_t type = load<icmp6_hdr>(segment).icmp6_type;
  if (type == ND_NEIGHBOR_SOLICIT || type == ND_NEIGHBOR_ADVERT)
    return parse_discovery(ip, segment, self, lookup);
  datagram = {{.ends = {.remote = {from}}}, segment};
  return type == ICMP6_ECHO_REQUEST && direct ? FrameKind::echo : FrameKind::foreign;
}

Self as_asker(Self self) {
  if (!self.v6) self.v6 = self.link_local;
  return self;
}

}  // namespace

Ip solicited_node(const Ip& ip) {
  const Ip::Octets own = ip.octets();
  return Ip({0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, own[13], own[14], own[15]});
}

FrameKind parse_frame(std::span<std::byte> frame, std::uint16_t vlan, const Self& self, Datagram& datagram,
                      Lookup& lookup) {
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
    return parse_arp(packet, self, lookup);
  if (type == ETHERTYPE_IPV6 && !self.v6 && self.link_local && to_us) {
    const bool answers =
        parse_ipv6(packet, as_asker(self), datagram, lookup) == FrameKind::lookup && !lookup.request;
    return answers ? FrameKind::lookup : FrameKind::foreign;
  }
  if (type != ETHERTYPE_IPV6 || !self.v6 ||
      (!to_us && load<Mac>(frame) != multicast_mac(solicited_node(self.v6)) &&
       load<Mac>(frame) != multicast_mac(kAllNodes)))
    return FrameKind::foreign;
  lookup.sender.mac = load<Mac>(frame.subspan(sizeof(Mac)));
  return parse_ipv6(packet, self, datagram, lookup);
}

void write_udp_headers(std::byte* frame, const Self& self, std::uint16_t from_port, const Mac& next_hop,
                       const UdpAddress& to, std::size_t payload) {
  const auto length = static_cast<std::uint32_t>(sizeof(udphdr) + payload);
  std::byte* out = to.ip.is_v4() ? write_ipv4(frame, self, {next_hop, to.ip}, IPPROTO_UDP, length)
                                 : write_ipv6(frame, self, {next_hop, to.ip}, IPPROTO_UDP, length);
  store(store(out, htonl((std::uint32_t{from_port} << 16) | to.port)), htonl(length << 16));
}

void write_udp_checksum(std::span<std::byte> packet) {
  const auto checksum = static_cast<std::uint16_t>(~sum_with_pseudo_header(packet));
  store(&packet[sizeof(ip6_hdr) + offsetof(udphdr, check)], checksum != 0 ? checksum : std::uint16_t{0xffff});
}

std::size_t write_lookup(std::byte* frame, const Self& self, const Ip& wanted) {
  if (wanted.is_v4()) return write_arp(frame, self, /*request=*/true, {.ip = wanted});
  const Ip group = solicited_node(wanted);
  return write_discovery(frame, as_asker(self), {multicast_mac(group), group}, ND_NEIGHBOR_SOLICIT, 0,
                         wanted);
}

std::size_t write_probe(std::byte* frame, const Self& self, bool v4) {
  const Self nameless{{}, self.mac, self.vlan, self.dscp};
  return write_lookup(frame, nameless, v4 ? self.v4 : self.v6);
}

std::size_t write_announcement(std::byte* frame, const Self& self, bool v4) {
  return v4 ? write_lookup(frame, self, self.v4) : write_lookup_reply(frame, self, {.v4 = false});
}

std::size_t write_lookup_reply(std::byte* frame, const Self& self, const Lookup& request) {
  if (request.v4) return write_arp(frame, self, /*request=*/false, request.sender);
  const bool named = static_cast<bool>(request.sender.ip);
  return write_discovery(frame, self, named ? request.sender : Station{multicast_mac(kAllNodes), kAllNodes},
                         ND_NEIGHBOR_ADVERT, ND_NA_FLAG_OVERRIDE | (named ? ND_NA_FLAG_SOLICITED : 0),
                         self.v6);
}

std::size_t write_echo_reply(std::byte* frame, const Self& self, const Station& to,
                             std::span<const std::byte> request) {
  const bool v4 = to.ip.is_v4();
  std::byte* const reply = v4 ? write_ipv4(frame, self, to, IPPROTO_ICMP, request.size())
                              : write_ipv6(frame, self, to, IPPROTO_ICMPV6, request.size());
  std::byte* const end = std::ranges::copy(request, reply).out;
  // The type, code and checksum.
  store(reply, static_cast<std::uint32_t>(v4 ? ICMP_ECHOREPLY : ICMP6_ECHO_REPLY));
  if (v4) {
    store(reply + offsetof(icmphdr, checksum), static_cast<std::uint16_t>(~sum_of({reply, end})));
  } else {
    finish_icmpv6(frame + self.ethernet_size(), end);
  }
  return static_cast<std::size_t>(end - frame);
}

}  // namespace tagwire::pmd_glue
