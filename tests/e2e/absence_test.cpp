// A program that makes no calls, or sleeps in epoll, on a kernel socket.

#include <thread>

#include <gtest/gtest.h>

#include <tagwire/tagwire.hpp>

#include "tests/e2e/waiting.hpp"
#include "tests/patterns.hpp"
#include "tests/scratch_folder.hpp"

namespace tagwire {
namespace {

class Absence : public testing::Test {
 protected:
  Node open() { return Node::open({.link = "udp", .address = "127.0.0.1", .key_file = folder.key_file()}); }

  ScratchFolder folder;
  Endpoint absent = open().endpoint({.unexpected_bytes = 1 << 20});
  Endpoint busy = open().endpoint({.peer_timeout = 3s});
  Peer to_absent = Peer(absent.address());
};

// It stays away for longer than its peer's timeout. TAGWIRE_ABSENCE_SECONDS makes that longer still.
TEST_F(Absence, PeersConnectGetTheirRmaAndLoseNoMessage) {
  const Data data = pattern(3'000'000);
  Data got(data.size());
  const Tag tag = absent.expose(data, {.peer = kAnyPeer}).tag();

  ASSERT_TRUE(busy.read(to_absent, tag, got));
  EXPECT_EQ(next(busy).status, Status::ok);
  EXPECT_TRUE(same(got, data));

  const char* seconds = std::getenv("TAGWIRE_ABSENCE_SECONDS");
  const auto back =
      std::chrono::steady_clock::now() + std::chrono::seconds(seconds != nullptr ? std::stoi(seconds) : 4);
  std::uint64_t sent = 0;
  std::uint64_t completed = 0;
  for (Completion done; std::chrono::steady_clock::now() < back; completed += busy.wait({&done, 1}, 1ms)) {
    ASSERT_EQ(done.status, Status::ok);
    while (busy.send(to_absent, std::span(data).first(1000), {.immediate = sent})) ++sent;
  }
  EXPECT_LT(completed, 1000U) << "a megabyte holds no more";
  EXPECT_GT(sent, 16000U);

  EXPECT_EQ(next(absent).kind, Kind::target);
  for (std::uint64_t first = 0; first < sent; first += 1000) {
    const std::uint64_t end = std::min(sent, first + 1000);
    for (std::uint64_t number = first; number < end; ++number)
      ASSERT_TRUE(absent.receive(got, {.context = number}));
    for (std::uint64_t number = first; number < end; ++number) {
      const Completion done = next(absent);
      ASSERT_EQ(done.immediate, done.context);
    }
  }
}

// Each side keeps leaving and coming back, for ThreadSanitizer to watch the node change hands.
TEST_F(Absence, TheNodeChangesHandsUnderTraffic) {
  const Peer to_busy(busy.address());
  const auto exchange = [](Endpoint& endpoint, const Peer& peer, std::uint64_t seed) {
    Data got(20000);
    for (std::uint64_t round = 0; round < 300; ++round) {
      const Data data = pattern(got.size(), round);
      ASSERT_TRUE(endpoint.receive(got) && endpoint.send(peer, data));
      std::this_thread::sleep_for(std::chrono::microseconds((round * seed) % 4000));
      ASSERT_EQ(next(endpoint).status, Status::ok);
      ASSERT_EQ(next(endpoint).status, Status::ok);
      ASSERT_TRUE(same(got, data));
    }
  };
  const std::jthread other([&] { exchange(absent, to_busy, 977); });
  exchange(busy, to_absent, 1409);
}

TEST_F(Absence, DurableWritesReachTheFileWhileItsOwnerIsAway) {
  const ScratchFolder on_disk("/var/tmp");
  const Data data = pattern(512'000);
  {
    Node node = open();
    const MappedFile file = node.map_file(on_disk / "file", data.size());
    Endpoint owner = node.endpoint();
    const Key key = owner.open_region(file.bytes(), {.access = Access::write}).key();
    for (std::size_t offset = 0; offset < data.size(); offset += 1000) {
      ASSERT_TRUE(busy.write(Peer(owner.address()), key, std::span(data).subspan(offset, 1000),
                             {.offset = offset, .level = Level::persistent}));
    }
    for (std::size_t count = data.size() / 1000; count > 0; --count) ASSERT_EQ(next(busy).status, Status::ok);
  }
  EXPECT_TRUE(std::ranges::equal(open().map_file(on_disk / "file").bytes(), data));
  EXPECT_THROW(open().map_file(on_disk / "nonesuch"), Error);
}

}  // namespace
}  // namespace tagwire
