// What comes in as text: keys, allow-lists, names and control messages.
#include <fstream>

#include <gtest/gtest.h>

#include "engine/base/text.hpp"
#include "engine/ipc/control_messages.hpp"
#include "engine/runtime/key_file.hpp"
#include "tests/scratch_folder.hpp"

namespace tagwire::runtime {
namespace {

struct KeyFile : testing::Test {
  // The key's first byte, or the error.
  std::string read(const std::string& text) const {
    std::ofstream(folder / "key", std::ios::binary) << text;
    try {
      return std::to_string(read_key_file(folder / "key", kClusterKey).front().bytes[0]);
    } catch (const Error& error) {
      return error.what();
    }
  }

  ScratchFolder folder;
  std::string line = "tagwire-cluster-key-1:2a" + std::string(62, 'F');
};

TEST_F(KeyFile, IsReadHoweverItWasSaved) {
  for (const std::string& text :
       {line, line + "\n", "\xef\xbb\xbf" + line + "\r\n", "# east\r\r  " + line + " \t# note\n\n"})
    EXPECT_EQ(read(text), "42");
}

TEST_F(KeyFile, ErrorsNameTheLineAndNeverShowTheKey) {
  for (const std::string& bad : {line.substr(0, 85), line + "0", line.substr(0, 85) + "g", line.substr(1)}) {
    const std::string error = read("# a\r\n" + bad);
    EXPECT_NE(error.find("line 2"), std::string::npos) << error;
    EXPECT_EQ(error.find("FFFF"), std::string::npos) << error;
  }
  EXPECT_NE(read("").find("no key"), std::string::npos);
  EXPECT_NE(read(line + "\n" + line + "\n" + line).find("line 3 is one key too many"), std::string::npos);
  EXPECT_THROW(read_key_file("/dev/zero", kClusterKey), Error);
  EXPECT_THROW(read_key_file(folder.path, kClusterKey), Error);
}

TEST_F(KeyFile, ANewOneIsPrivateAndNeverReplacesAnother) {
  ASSERT_TRUE(create_key_file(folder / "new"));
  const crypto::Secret key = read_key_file(folder / "new", kClusterKey).front();
  EXPECT_EQ(std::filesystem::status(folder / "new").permissions(), static_cast<std::filesystem::perms>(0600));
  EXPECT_FALSE(create_key_file(folder / "new"));
  EXPECT_EQ(read_key_file(folder / "new", kClusterKey).front().bytes, key.bytes);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path), {}), 1);
}

TEST(AllowList, ALineMayNameAddressesAndPrefixesHoweverTheyAreSeparated) {
  const std::string key = "tagwire-public-key-1:01" + std::string(62, '0');
  const auto allows = [](const transport::AllowList& list, const char* ip) {
    return list.allows({1}, Ip::parse(ip).value());
  };
  const std::array texts{key + " 10.0.0.1 fd00::/64", key + "@10.0.0.1,\tfd00::/64, # rack 4\r\n",
                         key + " 10.0.0.1\n" + key + " fd00::/64"};
  for (const std::string& text : texts) {
    const transport::AllowList list = parse_allow_list(text, "file");
    EXPECT_TRUE(allows(list, "10.0.0.1") && allows(list, "fd00::9")) << text;
    EXPECT_FALSE(allows(list, "10.0.0.2") || allows(list, "fd01::9")) << text;
  }
  EXPECT_TRUE(allows(parse_allow_list(key + " # anywhere", "file"), "10.0.0.2"));
  for (const std::string& bad :
       {key + " node7", key + " 10.0.0.0/40", key + "@10.0.0.1:14791", key + "10.0.0.1"})
    EXPECT_THROW(parse_allow_list(bad, "file"), Error) << bad;
}

TEST(ControlMessage, ANumberThatDoesNotFitItsFieldIsRefusedAtAnyDepth) {
  using Kind = ipc::Request::Kind;
  EXPECT_EQ(ipc::read_reply(Kind::status, R"({"counters": {"a": 7}})").counters.at("a"), 7U);
  for (const std::string number : {"-1", "1.5", "1e99"}) {
    EXPECT_THROW(ipc::read_reply(Kind::status, R"({"mtu": )" + number + "}"), Error) << number;
    EXPECT_THROW(ipc::read_reply(Kind::status, R"({"counters": {"a": )" + number + "}}"), Error) << number;
  }
  std::string key = ipc::write_reply(Kind::attach, {.key_fingerprints = {{}}});
  key.replace(key.find("[[0"), 3, "[[256");
  EXPECT_THROW(ipc::read_reply(Kind::attach, key), Error);
}

TEST(Printable, KeepsLettersAndEscapesWhatCouldSteerATerminal) {
  EXPECT_EQ(base::printable("größe 日本"), "größe 日本");
  EXPECT_EQ(base::printable("a\n\x1b[2J\xc2\x9b\xff"), "a\\x0a\\x1b[2J\\xc2\\x9b\\xff");
}

}  // namespace
}  // namespace tagwire::runtime
