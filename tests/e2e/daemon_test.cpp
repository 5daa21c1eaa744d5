// The daemon and clients that are greedy, broken or gone.
#include <random>

#include <gtest/gtest.h>

#include "engine/backends/queued/control_client.hpp"
#include "engine/runtime/key_file.hpp"
#include "tests/e2e/daemon_thread.hpp"
#include "tests/e2e/waiting.hpp"
#include "tests/patterns.hpp"
#include "tests/scratch_folder.hpp"

namespace tagwire {
namespace {

class Daemon : public testing::Test {
 protected:
  void start(const daemon::Quotas& quotas = {}) {
    running.reset();
    running.emplace(
        daemon::Settings{.node = {.link = "udp", .address = "127.0.0.1", .key_file = folder.key_file()},
                         .socket = folder / "socket",
                         .quotas = quotas});
  }
  Node attach(NodeOptions options = {}) {
    options.link = "daemon:" + folder / "socket";
    return Node::open(options);
  }

  // Whether a well-behaved client is served.
  bool serves() {
    Endpoint endpoint = attach().endpoint();
    const Data data = pattern(100'000);
    Data got(data.size());
    return endpoint.receive(got) && endpoint.send(Peer(endpoint.address()), data) && succeeds(endpoint, 2) &&
           same(got, data);
  }

  static std::string error_of(const std::function<void()>& call) {
    try {
      call();
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }
  static bool refuses(const std::function<void()>& call, std::string_view words) {
    const std::string error = error_of(call);
    return error.find(words) != std::string::npos && error.starts_with("daemon:");
  }

  ScratchFolder folder;
  std::optional<DaemonThread> running;
};

TEST_F(Daemon, AClientThatFillsItsQueuesWithRandomBytesLosesOnlyItsEndpoint) {
  start({.operations = 1024, .peers = 16, .unexpected_mib = 1});
  backends::ControlClient control(running->link);
  std::mt19937_64 random(1);
  for (int round = 0; round < 40; ++round) {
    std::vector<pmd_glue::UniqueFd> descriptors;
    const auto port = control.call({.kind = ipc::Request::Kind::open}, &descriptors).address.port;
    const auto layout = ipc::map_layout(descriptors.at(0));
    for (ipc::Work& cell : layout->work.cells)
      std::ranges::generate(std::as_writable_bytes(std::span(&cell, 1)),
                            [&] { return static_cast<std::byte>(random()); });
    layout->done.head.value = layout->bounces.head.value = static_cast<std::uint32_t>(random());
    layout->work.tail.value =
        round % 2 == 0 ? ipc::WorkRing::kCells : static_cast<std::uint32_t>(random()) | 1U << 20;
    pmd_glue::ring(descriptors.at(1));
    ASSERT_TRUE(readable(descriptors.at(2).get(), 60000)) << "the daemon hangs up";
    control.call({.kind = ipc::Request::Kind::release, .endpoint = {.port = port}});
  }
  EXPECT_TRUE(serves());
}

TEST_F(Daemon, AClientThatNeverReapsIsToldToTryAgainAndHoldsUpNobody) {
  start({.operations = 5000});
  Endpoint lazy = attach().endpoint();
  const Key key = lazy.open_region({}, {.access = Access::write}).key();
  std::size_t posted = 0;
  while (lazy.finish(Peer(lazy.address()), Tag{1}, 0)) ++posted;
  EXPECT_EQ(posted, 4999U);
  EXPECT_TRUE(serves());

  // A peer cannot make the daemon keep completions for it without end, either.
  Endpoint peer = attach().endpoint();
  Status status = Status::ok;
  for (int count = 0; count < 2000 && status == Status::ok; ++count) {
    ASSERT_TRUE(peer.write(Peer(lazy.address()), key, {}, {.immediate = 1}));
    status = next(peer).status;
  }
  EXPECT_EQ(status, Status::overloaded);
}

// A daemon of release 0.1 would fail the operations past twice this many.
TEST_F(Daemon, AClientKeepsToTheProtocolsLimitOnOperationsWithAPayload) {
  start();
  Node node = attach();
  const SharedBuffer memory = node.allocate(2);
  Endpoint endpoint = node.endpoint();
  const std::array<Bytes, 2> list{memory.bytes().first(1), memory.bytes().last(1)};
  std::size_t posted = 0;
  while (endpoint.receive(std::span(list))) ++posted;
  EXPECT_EQ(posted, 65536U);
  EXPECT_TRUE(endpoint.receive(memory.bytes()));
}

TEST_F(Daemon, ACommandOfAnyWordsGetsATableOrARefusal) {
  start({.memory_mib = 1});
  backends::ControlClient control(running->link);
  const auto command = [&](const std::string& line) {
    return error_of([&] { control.call({.kind = ipc::Request::Kind::command, .text = line}); });
  };
  for (const char* room : {"1048576 16", "0 1048584", "4 64", "0 8", "18446744073709551608 16"})
    EXPECT_NE(command(std::string("capture start ") + room + " 0 9000 1"), "") << room;
  // The smallest there is, at the very end.
  EXPECT_EQ(command("capture start 1048560 16 0 9000 1"), "");
  const std::array words{"show",      "port",      "flow", "set", "capture start", "targets", "peers",
                         "neighbour", "127.0.0.1", "0",    "-1",  "\xff",          ""};
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::string line;
    for (auto count = random() % 5; count > 0; --count)
      line += std::string(words[random() % words.size()]) + " ";
    command(line);
  }
  EXPECT_TRUE(serves());
}

TEST_F(Daemon, QuotasAreKeptAndNamed) {
  start({.clients = 2, .endpoints = 1, .memory_mib = 4});
  Node node = attach();
  Endpoint endpoint = node.endpoint();
  EXPECT_TRUE(refuses([&] { node.endpoint(); }, "client_endpoints"));
  const Node other = attach();
  EXPECT_TRUE(refuses([&] { attach(); }, "max_clients"));

  for (int round = 0; round < 3; ++round) {
    const SharedBuffer most = node.allocate(3 << 20);
    EXPECT_EQ(std::exchange(most.bytes().back(), std::byte{1}), std::byte{0});
    EXPECT_THROW(node.allocate(2 << 20), Error);
  }
  Data large(5 << 20);
  EXPECT_EQ(endpoint.receive(large).status(), Status::overloaded);
  const Operation first = endpoint.receive(std::span(large).first(4 << 20));
  EXPECT_EQ(endpoint.receive(std::span(large).first(1)).status(), Status::overloaded);
  ASSERT_TRUE(endpoint.cancel(first) && next(endpoint).status == Status::cancelled);
  EXPECT_TRUE(endpoint.receive(std::span(large).first(1)));
}

TEST_F(Daemon, CopiesThatWillNeverEndDoNotMakeACallTryAgainForEver) {
  start({.memory_mib = 1});
  Data data(1 << 20);
  Endpoint endpoint = attach().endpoint();
  ASSERT_TRUE(endpoint.open_region(data));
  EXPECT_EQ(endpoint.send(Peer(endpoint.address()), data).status(), Status::overloaded);
}

TEST_F(Daemon, AnIdleEndpointsSpareCopiesLeaveRoomForOthers) {
  start({.memory_mib = 16});
  Node node = attach();
  Endpoint endpoint = node.endpoint();
  for (const std::size_t size : {std::size_t{32} << 10, std::size_t{4} << 20}) {
    Data buffer(size);
    std::vector<Operation> posted;
    while (const Operation receive = endpoint.receive(buffer)) posted.push_back(receive);
    ASSERT_EQ(posted.size() * size, 16U << 20);
    for (const Operation receive : posted)
      ASSERT_TRUE(endpoint.cancel(receive) && next(endpoint).status == Status::cancelled);
    EXPECT_NO_THROW(static_cast<void>(node.allocate(8 << 20)));
  }
}

TEST_F(Daemon, AnOptionMustAgreeWithTheDaemons) {
  start();
  runtime::create_key_file(folder / "other");
  EXPECT_EQ(attach({.address = "127.0.0.1/8", .key_file = folder.key_file(), .security = Security::gcm})
                .info()
                .daemon_link,
            "udp");
  for (const NodeOptions& options : std::vector<NodeOptions>{{.address = "127.0.0.2"},
                                                             {.key_file = folder / "other"},
                                                             {.mtu = 600},
                                                             {.security = Security::none},
                                                             {.allow_list_file = "any"},
                                                             {.dscp = 1},
                                                             {.cores = {0}}}) {
    EXPECT_TRUE(refuses([&] { attach(options); }, "conflicts with the daemon"));
  }
}

TEST_F(Daemon, ARefusalThatOnlyTheEngineCanSeeIsTheCompletion) {
  start();
  Endpoint endpoint = attach().endpoint({.max_peers = 1, .linger = 0s});
  ASSERT_TRUE(endpoint.send(Peer(endpoint.address()), {}) && succeeds(endpoint));
  ASSERT_TRUE(endpoint.send(Peer({endpoint.address().ip, 9}), {}, {.context = 4}));
  const Completion done = next(endpoint);
  EXPECT_EQ(std::tuple(done.status, done.kind, done.context, done.effect),
            std::tuple(Status::overloaded, Kind::send, 4U, Effect::none));
}

TEST_F(Daemon, ItsEndWakesEachOperationOnceAndThenLeavesTheDescriptorQuiet) {
  start();
  Node node = attach();
  Endpoint endpoint = node.endpoint();
  Data buffer(100);
  const int descriptor = endpoint.descriptor();
  ASSERT_TRUE(endpoint.receive(buffer, {.context = 1}) &&
              endpoint.expose(buffer, {.peer = kAnyPeer, .context = 2}));
  std::array<Completion, 4> done;
  ASSERT_EQ(endpoint.poll(done), 0U);
  running.reset();

  ASSERT_TRUE(readable(descriptor, 60000));
  ASSERT_EQ(endpoint.poll(done), 2U);
  EXPECT_EQ(std::tuple(done[0].status, done[0].context, done[1].status, done[1].kind),
            std::tuple(Status::daemon_lost, 1U, Status::daemon_lost, Kind::target));
  EXPECT_EQ(endpoint.poll(done), 0U);
  EXPECT_FALSE(readable(descriptor, 0));
  EXPECT_EQ(endpoint.receive(buffer).status(), Status::daemon_lost);
  EXPECT_EQ(tw_cancel(endpoint.native_handle(), 1), TW_DAEMON_LOST);
  EXPECT_EQ(tw_discard(endpoint.native_handle(), 1), TW_DAEMON_LOST);
  EXPECT_FALSE(node.info().up);
  EXPECT_TRUE(refuses([&] { node.endpoint(); }, "has stopped"));
  start();
  EXPECT_TRUE(serves());
}

TEST_F(Daemon, EachEndpointMayHaveItsOwnThread) {
  start();
  Node node = attach();
  const auto work = [&node](std::uint64_t seed) {
    Endpoint endpoint = node.endpoint();
    for (std::size_t round = 1; round < 100; ++round) {
      const Data data = pattern(round * 1000, seed);
      const SharedBuffer got = node.allocate(data.size());
      const Target target = endpoint.expose(data, {.peer = Peer(endpoint.address())});
      ASSERT_TRUE(endpoint.read(Peer(endpoint.address()), target.tag(), got.bytes()) &&
                  succeeds(endpoint, 2));
      ASSERT_TRUE(std::ranges::equal(got.bytes(), data));
    }
  };
  const std::jthread other(work, 1);
  work(2);
}

}  // namespace
}  // namespace tagwire
