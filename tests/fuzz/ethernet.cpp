// Ethernet, VLAN, both IP families, their lookups and pings, and UDP. The input alters a sound frame, and
// checksums are then mended.
#include "pmd_glue/net/frame.hpp"
#include "tests/fuzz/input.hpp"

namespace tagwire::fuzz {
namespace {

void mend_checksum(Data& frame, std::size_t begin, std::size_t end, std::size_t at, std::uint32_t sum = 0) {
  if (at + 2 > end || end > frame.size()) return;
  frame[at] = frame[at + 1] = {};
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
  const pmd_glue::Self self{
      {Ip::v4(0xc0000201), Ip({0xfd, 1})}, {2, 0, 0, 0, 0, 1}, static_cast<std::uint16_t>(choices & 1)};
  const bool v4 = (choices & 16) == 0;
  const pmd_glue::Station own{self.mac, v4 ? self.v4 : self.v6};
  const std::size_t ip = self.ethernet_size();
  const std::size_t payload = ip + (v4 ? 20 : 40);
  Data frame(pmd_glue::kMaxLookupFrame);
  if ((choices & 6) == 0) {
    frame.resize((choices & 32) == 0 ? pmd_glue::write_lookup(frame.data(), self, own.ip)
                                     : pmd_glue::write_lookup_reply(frame.data(), self, {true, own, v4}));
  } else if ((choices & 6) == 2) {
    frame.resize(pmd_glue::write_echo_reply(frame.data(), self, own, Data(40)));
    frame[payload] = v4 ? std::byte{8} : std::byte{128};
  } else {
    pmd_glue::write_udp_headers(frame.data(), self, 1, self.mac, {own.ip, 2}, 32);
    frame.resize(payload + 40);
  }
  const std::size_t size = frame.size() - std::min<std::size_t>(input.byte(), frame.size());
  while (!input.empty()) {
    const std::size_t at = input.byte() % frame.size();
    frame[at] = std::byte{input.byte()};
  }
  if (v4 && (choices & 6) != 0)
    mend_checksum(frame, ip, ip + (4 * (static_cast<std::size_t>(frame[ip]) & 15)), ip + 10);
  if (v4 && (choices & 6) == 2) mend_checksum(frame, payload, frame.size(), payload + 2);
  if (!v4 && (choices & 4) == 0) {
    const auto length = static_cast<std::uint32_t>(frame[ip + 5]);
    mend_checksum(frame, ip + 8, payload + length, payload + 2, length + IPPROTO_ICMPV6);
  }
  frame = Data(frame.begin(), frame.begin() + static_cast<std::ptrdiff_t>(size));

  pmd_glue::Datagram datagram;
  pmd_glue::Lookup lookup;
  const FrameKind kind = pmd_glue::parse_frame(frame, (choices >> 3) & 1, self, datagram, lookup);
  Data reply(std::max(frame.size() + pmd_glue::kVlanTagSize, pmd_glue::kMaxLookupFrame));
  if (kind == FrameKind::lookup) pmd_glue::write_lookup_reply(reply.data(), self, lookup);
  if (kind != FrameKind::datagram && kind != FrameKind::echo) return;
  require(datagram.payload.data() + datagram.payload.size() <= frame.data() + frame.size(),
          "a payload is inside its frame");
  if (kind == FrameKind::echo)
    pmd_glue::write_echo_reply(reply.data(), self, {self.mac, datagram.ends.remote.ip}, datagram.payload);
}

}  // namespace tagwire::fuzz
