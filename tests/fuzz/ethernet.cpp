// Ethernet, VLAN, ARP, IPv4, ICMP and UDP. The input alters a sound frame, and checksums are then mended.
#include "pmd_glue/net/frame.hpp"
#include "tests/fuzz/input.hpp"

namespace tagwire::fuzz {
namespace {

void mend_checksum(Data& frame, std::size_t begin, std::size_t end, std::size_t at) {
  if (at + 2 > end || end > frame.size()) return;
  frame[at] = frame[at + 1] = {};
  std::uint32_t sum = 0;
  for (std::size_t index = begin; index < end; ++index)
    sum += static_cast<std::uint32_t>(frame[index]) << ((index - begin) % 2 == 0 ? 8 : 0);
  sum = 0xffff - (sum % 0xffff);
  frame[at] = static_cast<std::byte>(sum >> 8);
  frame[at + 1] = static_cast<std::byte>(sum);
}

}  // namespace

void run(Input& input) {
  using pmd_glue::FrameKind;
  const std::uint8_t choices = input.byte();
  const pmd_glue::Self self{{{2, 0, 0, 0, 0, 1}, 0xc0000201}, static_cast<std::uint16_t>(choices & 1)};
  const std::size_t ip = self.ethernet_size();
  Data frame(ip + 60);
  if ((choices & 6) == 0) {
    pmd_glue::write_arp(frame.data(), self, /*request=*/true, self);
  } else if ((choices & 6) == 2) {
    pmd_glue::write_echo_reply(frame.data(), self, self, Data(40));
    frame[ip + 20] = std::byte{8};
  } else {
    pmd_glue::write_udp_headers(frame.data(), self, 1, self.mac, {self.ip, 2}, 32);
  }
  const std::size_t size = frame.size() - std::min<std::size_t>(input.byte(), frame.size());
  while (!input.empty()) {
    const std::size_t at = input.byte() % frame.size();
    frame[at] = std::byte{input.byte()};
  }
  if ((choices & 6) != 0)
    mend_checksum(frame, ip, ip + (4 * (static_cast<std::size_t>(frame[ip]) & 15)), ip + 10);
  if ((choices & 6) == 2) mend_checksum(frame, ip + 20, frame.size(), ip + 22);
  frame = Data(frame.begin(), frame.begin() + static_cast<std::ptrdiff_t>(size));

  pmd_glue::Datagram datagram;
  pmd_glue::Arp arp;
  const FrameKind kind = pmd_glue::parse_frame(frame, (choices >> 3) & 1, self, datagram, arp);
  if (kind != FrameKind::datagram && kind != FrameKind::echo) return;
  require(datagram.payload.data() + datagram.payload.size() <= frame.data() + frame.size(),
          "a payload is inside its frame");
  Data reply(frame.size() + pmd_glue::kVlanTagSize);
  if (kind == FrameKind::echo) pmd_glue::write_echo_reply(reply.data(), self, self, datagram.payload);
}

}  // namespace tagwire::fuzz
