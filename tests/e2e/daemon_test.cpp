// The daemon and clients that are greedy, broken or gone.
#include <netinet/in.h>
#include <sys/mman.h>

#include <random>

#include <fmt/format.h>

#include "engine/api/handles.hpp"
#include "engine/backends/queued/control_client.hpp"
#include "engine/runtime/key_file.hpp"
#include "pmd_glue/os/unix_socket.hpp"
#include "tests/e2e/daemon_fixture.hpp"

namespace tagwire {
namespace {

TEST_F(Daemon, AClientThatFillsItsQueuesWithRandomBytesLosesOnlyItsEndpoint) {
  start({.operations = 1024, .peers = 16, .unexpected_mib = 1});
  backends::ControlClient control(running->link);
  std::mt19937_64 random(1);
  for (int round = 0; round < 40; ++round) {
    std::vector<pmd_glue::UniqueFd> descriptors;
    const auto port = control.call({.kind = ipc::Request::Kind::open}, &descriptors).address.port;
    const auto file = ipc::QueueFile::map(descriptors.at(0));
    ipc::Layout* const layout = &file.layout();
    for (ipc::Work& cell : layout->work.cells)
      std::ranges::generate(std::as_writable_bytes(std::span(&cell, 1)),
                            [&] { return static_cast<std::byte>(random()); });
    layout->done.head.value = static_cast<std::uint32_t>(random());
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
  const auto room = ipc::make_sealed_file("room", 1 << 20);
  ASSERT_EQ(
      control
          .call({.kind = ipc::Request::Kind::share, .range = {0, 1 << 20}}, nullptr, std::array{room.get()})
          .area,
      0U);
  const auto command = [&](const std::string& line) {
    return error_of([&] { control.call({.kind = ipc::Request::Kind::command, .text = line}); });
  };
  for (const char* place : {"1048576 16", "0 1048584", "4 64", "0 8", "18446744073709551608 16"})
    EXPECT_NE(command(std::string("capture start ") + place + " 0 9000 1"), "") << place;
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
  // Ordinary memory counts for nothing.
  const Data data = pattern(5 << 20);
  Data got(data.size());
  ASSERT_TRUE(endpoint.receive(got) && endpoint.send(Peer(endpoint.address()), data) &&
              succeeds(endpoint, 2));
  EXPECT_TRUE(same(got, data));
}

TEST_F(Daemon, SharedMemoryGrowsByAreasAndIsGivenBack) {
  start({.memory_mib = 1024});
  Node node = attach();
  Endpoint endpoint = node.endpoint();
  for (int round = 0; round < 2; ++round) {
    std::vector<SharedBuffer> parts;
    parts.reserve(20);
    for (int count = 0; count < 20; ++count) parts.push_back(node.allocate(40 << 20));
    parts.front().bytes().back() = std::byte{7};
    ASSERT_TRUE(endpoint.receive(parts.back().bytes()) &&
                endpoint.send(Peer(endpoint.address()), parts.front().bytes().last(1)) &&
                succeeds(endpoint, 2));
    EXPECT_EQ(parts.back().bytes().front(), std::byte{7});
    parts.clear();
    EXPECT_NO_THROW(static_cast<void>(node.allocate(1024 << 20)));
  }
  EXPECT_NE(api::backend_of(node).command("show clients").find(R"("copied_bytes":0,"direct_bytes":4)"),
            std::string::npos);
}

TEST_F(Daemon, ItTakesOnlyFilesThatCannotShrinkAndKeepsAnAreaThatIsInUse) {
  using Kind = ipc::Request::Kind;
  start({.memory_mib = 1});
  backends::ControlClient control(running->link);
  const auto share = [&](int file, Range range) {
    control.call({.kind = Kind::share, .range = range}, nullptr, std::span(&file, file >= 0 ? 1 : 0));
  };
  const pmd_glue::UniqueFd loose(memfd_create("loose", MFD_CLOEXEC));
  ASSERT_EQ(ftruncate(loose.get(), 4096), 0);
  const auto sealed = ipc::make_sealed_file("sealed", 2 << 20);
  for (const int file : {loose.get(), -1, STDERR_FILENO})
    EXPECT_TRUE(refuses([&] { share(file, {0, 4096}); }, "cannot shrink"));
  EXPECT_TRUE(refuses([&] { share(sealed.get(), {2 << 20, 1}); }, "not in its file"));
  EXPECT_TRUE(refuses([&] { share(sealed.get(), {0, 2 << 20}); }, "client_memory_mib"));
  EXPECT_TRUE(refuses([&] { control.call({.kind = Kind::unshare, .area = 0}); }, "no such area"));

  share(sealed.get(), {0, 4096});
  std::vector<pmd_glue::UniqueFd> descriptors;
  const Address own = control.call({.kind = Kind::open}, &descriptors).address;
  const auto file = ipc::QueueFile::map(descriptors.at(0));
  ipc::Producer work(file.layout().work);
  work.next() = {.verb = ipc::Verb::receive, .port = own.port, .ip = own.ip, .buffer = {0, 100}};
  work.publish();
  pmd_glue::ring(descriptors.at(1));
  while (!work.drained()) std::this_thread::yield();
  EXPECT_TRUE(refuses([&] { control.call({.kind = Kind::unshare, .area = 0}); }, "still uses"));
  control.call({.kind = Kind::release, .endpoint = {.port = own.port}});
  EXPECT_NO_THROW(control.call({.kind = Kind::unshare, .area = 0}));
}

// A TCP socket with unsent data and SO_LINGER blocks whoever closes it last.
TEST_F(Daemon, ADescriptorWhoseClosingBlocksHoldsUpNoOtherClient) {
  using pmd_glue::UniqueFd;
  start();
  const UniqueFd listener(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const name = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  ASSERT_TRUE(bind(listener.get(), name, size) == 0 && listen(listener.get(), 8) == 0 &&
              getsockname(listener.get(), name, &size) == 0);
  // With a request, with more descriptors than it takes, and unread behind a message that ends the client.
  for (const std::size_t copies : {1, 20, 0}) {
    UniqueFd slow(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    ASSERT_EQ(connect(slow.get(), name, size), 0);
    const Data filler(1 << 16);
    while (send(slow.get(), filler.data(), filler.size(), MSG_DONTWAIT) > 0) {
    }
    const linger long_time{.l_onoff = 1, .l_linger = 100};
    ASSERT_EQ(setsockopt(slow.get(), SOL_SOCKET, SO_LINGER, &long_time, sizeof long_time), 0);

    const backends::ControlClient control(running->link);
    running->pause([&] {
      if (copies == 0) ipc::send_message(control.descriptor(), "");
      const std::vector<int> rights(std::max<std::size_t>(copies, 1), slow.get());
      ASSERT_TRUE(ipc::send_message(control.descriptor(), R"({"request":"status"})", rights));
      slow.reset();
    });
    ASSERT_TRUE(readable(control.descriptor(), 20000));
    ASSERT_TRUE(serves());
  }
}

// With this many, a core looks only at the endpoints that are awake.
TEST_F(Daemon, EachOfManyIdleEndpointsWakesForWorkAndForPackets) {
  start({.operations = 64, .peers = 4, .unexpected_mib = 1});
  Node node = attach();
  std::vector<Endpoint> endpoints;
  endpoints.reserve(40);
  for (int count = 0; count < 40; ++count) endpoints.push_back(node.endpoint({.linger = 0s}));
  for (int round = 0; round < 2; ++round) {
    for (std::size_t index = 0; index < endpoints.size(); index += 3) {
      Endpoint& from = endpoints[index];
      Endpoint& to = endpoints[(index + 1) % endpoints.size()];
      std::array<Completion, 1> none;
      ASSERT_EQ(from.wait(none, 8ms), 0U);
      Data got(100);
      const Target target = to.expose(got, {.peer = kAnyPeer, .access = Access::write});
      const Data data = pattern(100);
      ASSERT_TRUE(from.write(Peer(to.address()), target.tag(), data) && succeeds(from) && succeeds(to));
      EXPECT_TRUE(same(got, data));
    }
    // Back to the few that it always looks at.
    endpoints.erase(endpoints.begin() + 10, endpoints.end());
  }
}

TEST_F(Daemon, LongTransfersFromOrdinaryMemoryToManyPeersSurviveLoss) {
  start({.operations = 256, .peers = 64, .unexpected_mib = 1});
  Node node = attach();
  api::backend_of(node).command("set loss 2");
  const Data data = pattern(1'500'000);
  std::vector<Data> got(24, Data(data.size()));
  Endpoint server = node.endpoint({.linger = 0s});
  const Key key = server.open_region(data).key();
  std::vector<Endpoint> readers;
  for (Data& sink : got)
    ASSERT_TRUE(readers.emplace_back(node.endpoint({.linger = 0s})).read(Peer(server.address()), key, sink));
  for (Endpoint& reader : readers) ASSERT_TRUE(succeeds(reader));
  for (const Data& sink : got) EXPECT_TRUE(same(sink, data));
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
                                                             {.dscp = 1},
                                                             {.cores = {0}}}) {
    EXPECT_TRUE(refuses([&] { attach(options); }, "conflicts with the daemon"));
  }
}

TEST_F(Daemon, ItRefusesALibraryOfAnotherProtocolAndNamesTheCure) {
  start();
  for (const auto& [version, older] :
       {std::pair(ipc::kClientProtocol - 1, "the program"), {ipc::kClientProtocol + 1, "tagwired"}}) {
    const pmd_glue::UniqueFd library = pmd_glue::connect_unix(folder / "socket");
    const auto refusal_of = [&](const ipc::Request& request) {
      std::vector<pmd_glue::UniqueFd> descriptors;
      EXPECT_TRUE(ipc::send_message(library.get(), ipc::write_request(request)) &&
                  readable(library.get(), 60000));
      const std::string reply = ipc::receive_message(library.get(), ipc::kMaxReply, descriptors).value_or("");
      return error_of([&] { ipc::read_reply(request.kind, reply); });
    };
    EXPECT_EQ(refusal_of({.version = version}),
              fmt::format("the library speaks client protocol {} and the daemon {}; install one release of "
                          "both, and restart {}",
                          version, ipc::kClientProtocol, older));
    EXPECT_TRUE(refusal_of({.kind = ipc::Request::Kind::open}).starts_with("a client attaches first"));
  }
  EXPECT_TRUE(serves());
}

TEST_F(Daemon, TheLibraryRefusesADaemonOfAnOlderProtocolAndNamesTheCure) {
  const pmd_glue::UniqueFd listener = pmd_glue::listen_unix(folder / "socket");
  const std::jthread older_daemon([&] {
    ASSERT_TRUE(readable(listener.get(), 60000));
    const pmd_glue::UniqueFd client = pmd_glue::accept_unix(listener);
    std::vector<pmd_glue::UniqueFd> descriptors;
    ASSERT_TRUE(readable(client.get(), 60000) &&
                ipc::receive_message(client.get(), ipc::kMaxRequest, descriptors));
    ipc::send_message(client.get(), ipc::write_reply(ipc::Request::Kind::attach, {.version = 2}));
  });
  EXPECT_TRUE(
      refuses([&] { attach(); }, "and the daemon 2; install one release of both, and restart tagwired"));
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
