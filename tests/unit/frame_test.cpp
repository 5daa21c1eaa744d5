// Tests the parsing of Ethernet frames, the routing table and the ARP cache.
#include "pmd_glue/net/frame.hpp"

#include <gtest/gtest.h>

#include "pmd_glue/net/neighbours.hpp"
#include "pmd_glue/net/routes.hpp"

namespace tagwire::pmd_glue {
namespace {

constexpr Self kSelf{{{2, 0, 0, 0, 0, 1}, 0xc0000201}};
constexpr Self kOther{{{2, 0, 0, 0, 0, 2}, 0xc0000202}};

struct Frames : testing::Test {
  Frames() { write_udp_headers(frame.data(), kOther, 1000, kSelf.mac, {kSelf.ip, 2000}, 10); }
  FrameKind parse() { return parse_frame(frame, 0, kSelf, datagram, arp); }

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
  Arp arp;
};

TEST_F(Frames, ADatagramComesBackWithoutEthernetsPadding) {
  const auto written = frame;
  set_ip_byte(1, 2);
  EXPECT_TRUE(frame == written) << "the checksum is RFC 791's, and the packet takes ECN";
  set_ip_byte(1, 3);
  ASSERT_EQ(parse(), FrameKind::datagram);
  EXPECT_EQ(std::tuple(datagram.from.ip, datagram.from.port, datagram.port, datagram.payload.size(),
                       datagram.congestion_mark),
            std::tuple(kOther.ip, 1000, 2000, 10U, true));
}

TEST_F(Frames, EveryRuntIsMalformed) {
  for (std::size_t size = kSelf.udp_overhead() + 10; size-- > 0;) {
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

TEST_F(Frames, ArpCountsOnlyWhenItIsAboutUs) {
  write_arp(frame.data(), kOther, true, {.ip = kSelf.ip});
  ASSERT_EQ(parse(), FrameKind::arp);
  EXPECT_TRUE(arp.request && arp.sender.mac == kOther.mac && arp.sender.ip == kOther.ip);
  write_arp(frame.data(), kOther, true, {.ip = kSelf.ip + 7});
  EXPECT_EQ(parse(), FrameKind::foreign);
}

TEST_F(Frames, OnlyOurVlanIsOursWhetherItsTagIsStrippedOrNot) {
  const auto on = [](Self self, std::uint16_t vlan) { return self.vlan = vlan, self; };
  EXPECT_EQ(parse_frame(frame, 7, on(kSelf, 7), datagram, arp), FrameKind::datagram);
  EXPECT_EQ(parse_frame(frame, 0, on(kSelf, 7), datagram, arp), FrameKind::foreign);
  EXPECT_EQ(parse_frame(frame, 7, kSelf, datagram, arp), FrameKind::foreign);

  Self sender = on(kOther, 7);
  sender.dscp = 46;
  write_udp_headers(frame.data(), sender, 1000, kSelf.mac, {kSelf.ip, 2000}, 10);
  EXPECT_EQ(frame[14], std::byte{5 << 5}) << "the priority";
  EXPECT_EQ(parse_frame(frame, 0, on(kSelf, 7), datagram, arp), FrameKind::datagram);
  EXPECT_EQ(parse_frame(frame, 0, on(kSelf, 8), datagram, arp), FrameKind::foreign);
  EXPECT_EQ(parse(), FrameKind::foreign);
}

TEST(Routes, TheLongestPrefixWins) {
  const Routes routes({{.gateway = 1}, {0x0a000000, mask_of(8), 2}, {0x0a010000, mask_of(16), 0}});
  EXPECT_EQ(routes.next_hop(0x0b000001), 1U);
  EXPECT_EQ(routes.next_hop(0x0a020001), 2U);
  EXPECT_EQ(routes.next_hop(0x0a010001), 0x0a010001U);
  EXPECT_EQ(Routes().next_hop(9), 9U);
}

TEST(Neighbours, AsksOncePerIntervalAndStaysBounded) {
  Neighbours neighbours;
  const Neighbours::Time now(std::chrono::hours(1));
  EXPECT_TRUE(neighbours.should_ask(1, now));
  EXPECT_FALSE(neighbours.should_ask(1, now));
  EXPECT_EQ(neighbours.find(1).mac, nullptr);
  for (std::uint32_t ip = 1; ip <= 200000; ++ip) neighbours.learn({kOther.mac, ip});
  EXPECT_EQ(neighbours.find(1).mac, nullptr);
  EXPECT_NE(neighbours.find(200000).mac, nullptr);
}

TEST(Neighbours, AnEntryInUseIsAskedForAgainEveryFewSeconds) {
  Neighbours neighbours;
  neighbours.learn(kOther);
  EXPECT_FALSE(neighbours.find(kOther.ip).stale);
  neighbours.age(Neighbours::Time(std::chrono::seconds(4)));
  EXPECT_TRUE(neighbours.find(kOther.ip).stale);
  EXPECT_FALSE(neighbours.find(kOther.ip).stale);
}

}  // namespace
}  // namespace tagwire::pmd_glue
