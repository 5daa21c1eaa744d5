// Tests the parsing of Ethernet frames, the routing table and the neighbour cache.
#include "pmd_glue/net/frame.hpp"

#include <gtest/gtest.h>

#include "pmd_glue/net/neighbours.hpp"
#include "pmd_glue/net/routes.hpp"

namespace tagwire::pmd_glue {
namespace {

constexpr Self kSelf{{Ip::v4(0xc0000201), Ip({0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1})},
                     {2, 0, 0, 0, 0, 1}};
constexpr Self kOther{{Ip::v4(0xc0000202), Ip({0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2})},
                      {2, 0, 0, 0, 0, 2}};

struct Frames : testing::Test {
  Frames() { write_udp_headers(frame.data(), kOther, 1000, kSelf.mac, {kSelf.v4, 2000}, 10); }
  FrameKind parse(const Self& self = kSelf) { return parse_frame(frame, 0, self, datagram, lookup); }
  void write_ipv6() {
    frame.assign(kEthernetSize + kIpv6UdpOverhead + 11, std::byte{0xab});
    write_udp_headers(frame.data(), kOther, 1000, kSelf.mac, {kSelf.v6, 2000}, 11);
  }
  template <class Write>
  void rewrite(Write write) {
    frame.resize(kMaxLookupFrame);
    frame.resize(write(frame.data()));
  }

  // Sets a byte of the IP header, and mends its checksum.
  void set_ip_byte(std::size_t offset, unsigned value) {
    frame[kEthernetSize + offset] = static_cast<std::byte>(value);
    frame[24] = frame[25] = {};
    unsigned sum = 0;
    for (std::size_t at = 14; at < 34; at += 2)
      sum += (static_cast<unsigned>(frame[at]) << 8) + static_cast<unsigned>(frame[at + 1]);
    sum = ~(sum + (sum >> 16));
    frame[24] = static_cast<std::byte>(sum >> 8);
    frame[25] = static_cast<std::byte>(sum);
  }

  std::vector<std::byte> frame = std::vector<std::byte>(60);
  Datagram datagram;
  Lookup lookup;
};

TEST_F(Frames, ADatagramComesBackWithoutEthernetsPadding) {
  const auto written = frame;
  set_ip_byte(1, 2);
  EXPECT_TRUE(frame == written) << "the checksum is RFC 791's, and the packet takes ECN";
  set_ip_byte(1, 3);
  ASSERT_EQ(parse(), FrameKind::datagram);
  EXPECT_EQ(std::tuple(datagram.ends.remote.ip, datagram.ends.remote.port, datagram.port,
                       datagram.payload.size(), datagram.congestion_mark),
            std::tuple(kOther.v4, 1000, 2000, 10U, true));
}

TEST_F(Frames, EveryRuntIsMalformed) {
  for (std::size_t size = kEthernetSize + kIpv4UdpOverhead + 10; size-- > 0;) {
    frame = {frame.begin(), frame.begin() + static_cast<std::ptrdiff_t>(size)};
    EXPECT_EQ(parse(), FrameKind::malformed) << size;
  }
}

TEST_F(Frames, OtherTrafficIsNeverTakenForOurs) {
  const auto good = frame;
  for (const auto& [offset, value, kind] : {std::tuple(6, 0x20, FrameKind::fragment),
                                            {7, 1, FrameKind::fragment},
                                            {9, 6, FrameKind::foreign},
                                            {19, 9, FrameKind::foreign},
                                            {0, 0x65, FrameKind::malformed},
                                            {0, 0x4f, FrameKind::malformed},
                                            {3, 21, FrameKind::malformed}}) {
    frame = good;
    set_ip_byte(offset, value);
    EXPECT_EQ(parse(), kind) << offset;
  }
  for (const auto& [offset, kind] : {std::pair(5, FrameKind::foreign),
                                     {12, FrameKind::foreign},
                                     {22, FrameKind::malformed},
                                     {39, FrameKind::malformed}}) {
    frame = good;
    frame[offset] ^= std::byte{4};
    EXPECT_EQ(parse(), kind) << offset;
  }
}

TEST_F(Frames, AnIpv6DatagramHasItsChecksumAndIsCheckedLikeAnIpv4One) {
  write_ipv6();
  write_udp_checksum(std::span(frame).subspan(kEthernetSize));
  // RFC 8200: the addresses, the length, the protocol, and the datagram with a zero after its odd byte.
  unsigned sum = 19 + 17;
  for (std::size_t at = kEthernetSize + 8; at < frame.size(); ++at)
    sum += static_cast<unsigned>(frame[at]) << (at % 2 == 0 ? 8 : 0);
  EXPECT_EQ(sum % 0xffff, 0U);
  ASSERT_EQ(parse(), FrameKind::datagram);
  EXPECT_EQ(datagram.ends, (AddressPair{{kOther.v6, 1000}, kSelf.v6}));
  EXPECT_EQ(std::pair(datagram.payload.size(), datagram.congestion_mark), std::pair(11UL, false));
  frame[kEthernetSize + 1] |= std::byte{0x30};
  EXPECT_TRUE(parse() == FrameKind::datagram && datagram.congestion_mark);

  for (const auto& [offset, value, kind] : {std::tuple(0, 0x40, FrameKind::malformed),
                                            {5, 20, FrameKind::malformed},
                                            {6, 44, FrameKind::fragment},
                                            {6, 6, FrameKind::foreign},
                                            {8, 0xff, FrameKind::malformed},
                                            {39, 9, FrameKind::foreign}}) {
    write_ipv6();
    frame[kEthernetSize + offset] = static_cast<std::byte>(value);
    EXPECT_EQ(parse(), kind) << offset;
  }
  for (write_ipv6(); !frame.empty();) {
    frame = {frame.begin(), frame.end() - 1};
    EXPECT_EQ(parse(), FrameKind::malformed) << frame.size();
  }
}

TEST_F(Frames, ALookupOfEitherFamilyCountsOnlyWhenItIsAboutUsAndItsAnswerNamesUs) {
  for (const auto family : {&Self::v4, &Self::v6}) {
    const Ip third = *Ip::parse(family == &Self::v4 ? "192.0.2.99" : "fd00::99");
    rewrite([&](std::byte* out) { return write_lookup(out, kOther, third); });
    EXPECT_EQ(parse(), FrameKind::foreign);
    rewrite([&](std::byte* out) { return write_announcement(out, kOther, third.is_v4()); });
    ASSERT_EQ(parse(), FrameKind::lookup);
    EXPECT_TRUE(lookup.announcement && !lookup.request && lookup.sender.ip == kOther.*family);
    rewrite([&](std::byte* out) { return write_lookup(out, kOther, kSelf.*family); });
    ASSERT_EQ(parse(), FrameKind::lookup);
    EXPECT_TRUE(lookup.request && lookup.sender.mac == kOther.mac && lookup.sender.ip == kOther.*family);
    rewrite([&](std::byte* out) { return write_lookup_reply(out, kSelf, lookup); });
    ASSERT_EQ(parse(kOther), FrameKind::lookup);
    EXPECT_TRUE(!lookup.request && lookup.sender.mac == kSelf.mac && lookup.sender.ip == kSelf.*family);
  }
  frame[kEthernetSize + 7] = std::byte{254};
  EXPECT_EQ(parse(kOther), FrameKind::malformed) << "it has come through a router";
}

TEST_F(Frames, OnlyOurVlanIsOursWhetherItsTagIsStrippedOrNot) {
  const auto on = [](Self self, std::uint16_t vlan) { return self.vlan = vlan, self; };
  EXPECT_EQ(parse_frame(frame, 7, on(kSelf, 7), datagram, lookup), FrameKind::datagram);
  EXPECT_EQ(parse_frame(frame, 0, on(kSelf, 7), datagram, lookup), FrameKind::foreign);
  EXPECT_EQ(parse_frame(frame, 7, kSelf, datagram, lookup), FrameKind::foreign);

  Self sender = on(kOther, 7);
  sender.dscp = 46;
  write_udp_headers(frame.data(), sender, 1000, kSelf.mac, {kSelf.v4, 2000}, 10);
  EXPECT_EQ(frame[14], std::byte{5 << 5}) << "the priority";
  EXPECT_EQ(parse_frame(frame, 0, on(kSelf, 7), datagram, lookup), FrameKind::datagram);
  EXPECT_EQ(parse_frame(frame, 0, on(kSelf, 8), datagram, lookup), FrameKind::foreign);
  EXPECT_EQ(parse(), FrameKind::foreign);
}

TEST(Routes, TheLongestPrefixWins) {
  const Routes routes(
      {{{Ip::v4(0), 0}, Ip::v4(1)}, {{Ip::v4(0x0a000000), 8}, Ip::v4(2)}, {{Ip::v4(0x0a010000), 16}}});
  EXPECT_EQ(routes.next_hop(Ip::v4(0x0b000001)), Ip::v4(1));
  EXPECT_EQ(routes.next_hop(Ip::v4(0x0a020001)), Ip::v4(2));
  EXPECT_EQ(routes.next_hop(Ip::v4(0x0a010001)), Ip::v4(0x0a010001));
  EXPECT_EQ(routes.next_hop(kOther.v6), kOther.v6);
}

TEST(Neighbours, AsksOncePerIntervalAndStaysBounded) {
  Neighbours neighbours;
  const Neighbours::Time now(std::chrono::hours(1));
  EXPECT_TRUE(neighbours.should_ask(Ip::v4(1), now));
  EXPECT_FALSE(neighbours.should_ask(Ip::v4(1), now));
  EXPECT_EQ(neighbours.find(Ip::v4(1)).mac, nullptr);
  for (std::uint32_t ip = 1; ip <= 200000; ++ip) neighbours.learn({kOther.mac, Ip::v4(ip)});
  EXPECT_EQ(neighbours.find(Ip::v4(1)).mac, nullptr);
  EXPECT_NE(neighbours.find(Ip::v4(200000)).mac, nullptr);
}

TEST(Neighbours, AnEntryInUseIsAskedForAgainEveryFewSeconds) {
  Neighbours neighbours;
  neighbours.learn({kOther.mac, kOther.v6});
  EXPECT_FALSE(neighbours.find(kOther.v6).stale);
  neighbours.age(Neighbours::Time(std::chrono::seconds(4)));
  EXPECT_TRUE(neighbours.find(kOther.v6).stale);
  EXPECT_FALSE(neighbours.find(kOther.v6).stale);
}

}  // namespace
}  // namespace tagwire::pmd_glue
