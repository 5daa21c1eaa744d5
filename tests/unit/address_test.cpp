// Tests IP addresses and prefixes, the host table, and addresses as users write them.
#include <gtest/gtest.h>

#include "engine/ipc/ring_hosts.hpp"

namespace tagwire {
namespace {

using base::Host;
using base::HostTable;
using pmd_glue::Prefix;

Host host_number(std::uint8_t number) { return {Ip({0xfd, number})}; }

TEST(Prefix, HoldsOnlyItsOwnFamilyAndNetwork) {
  for (const auto& [prefix, address, holds] : {std::tuple("10.1.2.3/15", "10.0.255.1", true),
                                               {"10.1.2.3/16", "10.0.255.1", false},
                                               {"0.0.0.0/0", "9.9.9.9", true},
                                               {"0.0.0.0/0", "fd00::1", false},
                                               {"::/0", "9.9.9.9", false},
                                               {"fd00::/65", "fd00::7fff:0:0:1", true},
                                               {"fd00::/65", "fd00::8000:0:0:1", false},
                                               {"fe80::1", "fe80::1%lo", true},
                                               {"fd00::1", "fd00::2", false}})
    EXPECT_EQ(Prefix::parse(prefix).value().contains(Ip::parse(address).value()), holds)
        << prefix << " " << address;
  for (const char* bad : {"", "10.1/8", "10.0.0.0/33", "fd00::/129", "fd00::/", "fd00::/-1", "host", "[::1]"})
    EXPECT_FALSE(Prefix::parse(bad)) << bad;
}

TEST(Address, ReadsEveryFormAndWritesItBack) {
  const std::string key = "tagwire-public-key-1:" + std::string(64, 'a') + "@";
  for (const auto& [text, expected] :
       std::vector<std::pair<std::string, std::string>>{{"127.0.0.9", "127.0.0.9:14791"},
                                                        {"FD00:0::2", "[fd00::2]:14791"},
                                                        {"[fd00::2]", "[fd00::2]:14791"},
                                                        {"[fe80::2%lo]:80", "[fe80::2%lo]:80"},
                                                        {"[::ffff:10.0.0.1]:80", "10.0.0.1:80"},
                                                        {"224.0.0.1", "224.0.0.1:14791"},
                                                        {"::", "[::]:14791"},
                                                        {key + "fd00::2", key + "[fd00::2]:14791"},
                                                        {key + "127.0.0.1:80", key + "127.0.0.1:80"}}) {
    EXPECT_EQ(Address::parse(text).to_string(), expected);
    EXPECT_EQ(Address::parse(text), Address::parse(expected));
  }
  EXPECT_EQ(Address::parse("127.0.0.1:80"), (Address{0x7f000001, 80}));
  EXPECT_NE(Address::parse(key + "127.0.0.1"), Address::parse("127.0.0.1"));
  for (const std::string& bad : std::vector<std::string>{
           "", ":1", "127.0.0.1:", "127.0.0.1:0", "127.0.0.1:65536", "127.0.0.1:8x", "[::1", "[::1]80",
           "[::1]:", "[]", "fd00:::2", key, "@::1", key.substr(1) + "::1",
           "tagwire-public-key-1:" + std::string(64, '0') + "@::1"})
    EXPECT_THROW(Address::parse(bad), Error) << bad;
}

TEST(Address, AnErrorNeverShowsASecretKeyThatWasPastedInItsPlace) {
  tw_address address = 0;
  EXPECT_EQ(tw_address_parse(("tagwire-node-key-1:" + std::string(64, 'f') + "@::1").c_str(), &address),
            TW_BAD_CONFIGURATION);
  EXPECT_EQ(std::string(tw_last_error()).find("ffff"), std::string::npos);
}

TEST(HostTable, AFullOneReusesTheEntryUnusedForLongestAndItsOldNumberFindsNothing) {
  HostTable table(3);
  const std::array numbers{table.hold(host_number(0)), table.hold(host_number(1)),
                           table.hold(host_number(2))};
  EXPECT_EQ(table.hold(host_number(3)), 0U) << "all are held";
  EXPECT_EQ(table.hold(Host{Ip::v4(7)}), 7U);
  for (const std::size_t index : {1U, 0U}) table.release(numbers[index]);
  EXPECT_EQ(table.at(numbers[1]), host_number(1));
  const std::uint32_t newcomer = table.hold(host_number(3));
  EXPECT_EQ(table.at(newcomer), host_number(3));
  EXPECT_EQ(table.at(numbers[1]), std::nullopt);
  EXPECT_EQ(table.hold(numbers[1]) + table.find(host_number(1)), 0U);
  EXPECT_EQ(table.hold(host_number(0)), numbers[0]);
}

TEST(HostTable, AnEntryWithAKeyKeepsTheOneWithout) {
  HostTable table(2);
  const std::uint32_t keyed = table.hold(Host{.ip = host_number(0).ip, .key = {1}});
  ASSERT_NE(table.pin_of(keyed), nullptr);
  EXPECT_EQ(table.pin_of(keyed)->plain, table.find(host_number(0)));
  EXPECT_EQ(table.hold(host_number(1)), 0U);
  table.release(keyed);
  EXPECT_NE(table.hold(host_number(1)), 0U);
  EXPECT_NE(table.hold(host_number(2)), 0U);
}

TEST(RingHosts, EveryHostArrivesThoughThereAreMoreThanSlots) {
  HostTable ours;
  HostTable theirs;
  ipc::RingHosts producer(ours);
  ipc::RingHosts consumer(theirs);
  for (std::uint32_t step = 0; step < 30000; ++step) {
    const std::uint32_t which = step / 2 * 7 % 6000;
    const Host host{Ip({0xfd, static_cast<std::uint8_t>(which), static_cast<std::uint8_t>(which >> 8)})};
    Host beside;
    const std::uint32_t in_cell = producer.encode(ours.hold(host), beside);
    ASSERT_EQ(theirs.at(consumer.decode(in_cell, beside)), host);
    ASSERT_TRUE(step % 2 == 0 || beside == Host{}) << "a repeat sends only the slot";
  }
}

}  // namespace
}  // namespace tagwire
