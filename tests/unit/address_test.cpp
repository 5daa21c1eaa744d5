// Tests IP addresses and prefixes, the host table, and addresses as users write them.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include "engine/base/address_table.hpp"

namespace tagwire {
namespace {

using base::AddressTable;
using base::Host;
using Holder = AddressTable::Holder;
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

TEST(AddressTable, AFullOneReusesTheEntryUnusedForLongestAndItsOldNumberFindsNothing) {
  AddressTable table(3);
  const auto hold = [&](const Host& host) { return table.hold(host, Holder::program); };
  const std::array numbers{hold(host_number(0)), hold(host_number(1)), hold(host_number(2))};
  EXPECT_EQ(hold(host_number(3)), 0U) << "all are held";
  EXPECT_EQ(hold(Host{Ip::v4(7)}), 7U);
  for (const std::size_t index : {1U, 0U}) table.release(numbers[index], Holder::program);
  EXPECT_EQ(table.at(numbers[1]), host_number(1));
  EXPECT_EQ(table.at(hold(host_number(3))), host_number(3));
  EXPECT_EQ(table.at(numbers[1]), std::nullopt);
  EXPECT_EQ(hold(host_number(0)), numbers[0]);
}

TEST(AddressTable, AProgramCannotReleaseWhatAnEndpointHolds) {
  AddressTable table(1);
  const std::uint32_t number = table.hold(host_number(0), Holder::library);
  EXPECT_EQ(table.hold(host_number(0), Holder::program), number);
  EXPECT_TRUE(table.release(number, Holder::program));
  EXPECT_FALSE(table.release(number, Holder::program));
  EXPECT_EQ(table.hold(host_number(1), Holder::program), 0U);
}

TEST(AddressTable, AProgramThatReleasesItsAddressesCanParseMoreThanItHasRoomFor) {
  for (std::uint32_t count = 0; count < AddressTable::kCapacity + 100; ++count) {
    const std::string text = fmt::format("[fd77::{:x}:{:x}]:1", 1 + (count >> 16), count % 65536);
    const Address address = Address::parse(text);
    ASSERT_EQ(address.to_string(), text);
    address.release();
  }
}

}  // namespace
}  // namespace tagwire
