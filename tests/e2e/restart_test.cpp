// Programs across a stop and a restart of the daemon.
#include <sys/epoll.h>

#include <future>
#include <numeric>

#include "engine/api/handles.hpp"
#include "engine/backends/queued/control_client.hpp"
#include "tests/e2e/daemon_fixture.hpp"

namespace tagwire {
namespace {

TEST_F(Daemon, AReattachingNodeKeepsItsPortDescriptorAndSharedMemory) {
  start();
  Node node = attach({.reattach = true});
  const SharedBuffer buffer = node.allocate(100'000);
  Endpoint endpoint = node.endpoint();
  const Peer peer(endpoint.address());
  const pmd_glue::UniqueFd set(epoll_create1(EPOLL_CLOEXEC));
  epoll_event event{.events = EPOLLIN};
  ASSERT_EQ(epoll_ctl(set.get(), EPOLL_CTL_ADD, endpoint.descriptor(), &event), 0);
  std::array<Completion, 1> done;
  const auto after_sleeping = [&] {
    while (endpoint.poll(done) == 0) {
      if (!readable(set.get(), 60000)) throw std::runtime_error("the descriptor never woke");
    }
    return std::pair(done[0].kind, done[0].status);
  };

  for (std::uint64_t round = 1; round <= 3; ++round) {
    const Operation old = endpoint.receive(Tag{1}, buffer.bytes());
    ASSERT_EQ(endpoint.poll(done), 0U);
    running.reset();
    ASSERT_EQ(after_sleeping(), std::pair(Kind::receive, Status::daemon_lost));
    ASSERT_EQ(after_sleeping(), std::pair(Kind::daemon, Status::daemon_lost));
    EXPECT_EQ(endpoint.receive({}).status(), Status::daemon_lost);
    ASSERT_EQ(endpoint.poll(done), 0U);
    EXPECT_FALSE(readable(set.get(), 0));
    const SharedBuffer meanwhile = node.allocate(100 << 20);

    start();
    ASSERT_EQ(after_sleeping(), std::pair(Kind::daemon, Status::ok));
    ASSERT_TRUE(endpoint.receive(Tag{1}, buffer.bytes()) && endpoint.receive(Tag{2}, meanwhile.bytes()));
    EXPECT_FALSE(endpoint.cancel(old)) << "an id of the last daemon's names nothing";
    Endpoint sender = attach().endpoint();
    const Data data = pattern(100'000, round);
    ASSERT_TRUE(sender.send(peer, Tag{1}, data) && sender.send(peer, Tag{2}, data) && succeeds(sender, 2));
    for (int count = 0; count < 2; ++count) ASSERT_EQ(after_sleeping(), std::pair(Kind::receive, Status::ok));
    EXPECT_TRUE(std::ranges::equal(buffer.bytes(), data));
    EXPECT_NE(api::backend_of(node).command("show clients").find(R"("copied_bytes":0,"direct_bytes":200000)"),
              std::string::npos);
  }
  endpoint.close();
  running.reset();
  EXPECT_EQ(endpoint.wait(done, 50ms), 0U) << "a closed endpoint has no news";
}

TEST_F(Daemon, ACleanRestartKeepsAllThatAProgramHasPosted) {
  start();
  Node node = attach();
  Node remote = Node::open({.link = "udp", .address = "127.0.0.1", .key_file = folder.key_file()});
  Endpoint own = node.endpoint();
  Endpoint other = remote.endpoint();
  const PublicKey key = node.info().public_key;
  // The second area keeps its number, although the first has gone.
  std::optional<SharedBuffer> first = node.allocate(64 << 20);
  const SharedBuffer shared = node.allocate(100'000);
  const SharedBuffer largest = node.allocate(200 << 20);
  first.reset();
  const Data data = pattern(100'000);
  Data ordinary(data.size());
  Data brief(8);

  ASSERT_TRUE(own.receive(brief) && other.send(Peer(own.address()), std::span(data).first(8)));
  const Peer theirs = next(own).peer;
  const Peer ours = next(other).peer;
  const Target target = own.expose(shared.bytes(), {.peer = theirs, .access = Access::write});
  const Operation spare = own.receive(Tag{9}, brief);
  ASSERT_TRUE(own.receive(Tag{1}, ordinary) && own.send(theirs, Tag{2}, data));
  ASSERT_TRUE(other.send(ours, Tag{3}, std::span(data).first(8)) && succeeds(other));
  const std::optional<Message> claimed = own.claim(Tag{3});
  ASSERT_TRUE(claimed);

  for (int count = 0; count < 3; ++count) restart();
  Data pulled(data.size());
  ASSERT_TRUE(other.write(ours, target.tag(), data) && other.send(ours, Tag{1}, data) &&
              other.receive(Tag{2}, pulled) && own.receive(*claimed, brief));
  EXPECT_TRUE(succeeds(other, 3) && succeeds(own, 4));
  EXPECT_TRUE(std::ranges::equal(shared.bytes(), data) && same(ordinary, data) && same(pulled, data));
  EXPECT_TRUE(own.cancel(spare));
  EXPECT_EQ(node.info().public_key, key);
  EXPECT_NO_THROW(static_cast<void>(node.endpoint()));
}

TEST_F(Daemon, CompletionsThatHaveNotBeenPolledOutlastARestart) {
  start();
  Endpoint endpoint = attach().endpoint();
  std::vector<std::uint64_t> sent(3000);
  std::vector<std::uint64_t> got(sent.size());
  std::iota(sent.begin(), sent.end(), 1);
  for (std::size_t index = 0; index < sent.size(); ++index) {
    ASSERT_TRUE(endpoint.receive(std::span(&got[index], 1)) &&
                endpoint.send(Peer(endpoint.address()), std::span(&sent[index], 1)));
  }
  restart();
  restart();
  EXPECT_TRUE(succeeds(endpoint, 6000));
  EXPECT_EQ(got, sent);
}

// Each atomic adds one to a counter, so an operation that was lost or repeated would show.
TEST_F(Daemon, RestartsUnderLoadFailNoOperationAndRepeatNone) {
  start();
  Node remote = Node::open({.link = "udp", .address = "127.0.0.1", .key_file = folder.key_file()});
  std::array endpoints{attach().endpoint(), remote.endpoint(), attach({.reattach = true}).endpoint()};
  std::array<std::uint64_t, 3> counters{};
  std::array<Key, 3> keys{};
  std::array<Peer, 3> peers;
  for (const int side : {0, 1, 2}) {
    keys[side] = endpoints[side].open_region(std::span(&counters[side], 1), {.access = Access::atomic}).key();
    peers[side] = Peer(endpoints[side].address());
  }
  std::array<std::atomic<std::uint64_t>, 3> added{};
  std::atomic<bool> going = true;
  const auto load = [&](int side) {
    const int to = (side + 1) % 3;
    const std::uint64_t one = 1;
    for (int open = 0; open > 0 || going; --open, ++added[to]) {
      for (; open < 32 && going; ++open)
        EXPECT_TRUE(endpoints[side].atomic(peers[to], keys[to], Atomic::of(AtomicOp::add, one)));
      if (open == 0) break;
      const Completion done = next(endpoints[side]);
      EXPECT_EQ(std::pair(done.kind, done.status), std::pair(Kind::atomic, Status::ok));
      peers[to] = done.peer;
    }
  };
  {
    const std::array threads{std::jthread(load, 0), std::jthread(load, 1), std::jthread(load, 2)};
    for (int count = 0; count < 10 && !HasFailure(); ++count) {
      for (auto& each : added) {
        for (const std::uint64_t before = each; each < before + 100;) std::this_thread::yield();
      }
      restart();
    }
    going = false;
  }
  for (Endpoint& endpoint : endpoints) endpoint.close();
  for (const int side : {0, 1, 2}) EXPECT_EQ(counters[side], added[side]);
}

TEST_F(Daemon, AnEndpointThatTheNextDaemonCannotTakeIsLost) {
  start();
  Endpoint plain = attach().endpoint();
  Endpoint told = attach({.reattach = true}).endpoint();
  ASSERT_TRUE(plain.receive({}));
  restart({.operations = 64});
  EXPECT_EQ(next(plain).status, Status::daemon_lost);
  for (const Status status : {Status::daemon_lost, Status::ok}) {
    const Completion done = next(told);
    EXPECT_EQ(std::pair(done.kind, done.status), std::pair(Kind::daemon, status));
  }
}

TEST_F(Daemon, HigherLimitsLoseNoEndpoint) {
  start({.operations = 64, .peers = 8, .unexpected_mib = 1});
  Endpoint endpoint = attach().endpoint();
  ASSERT_TRUE(endpoint.receive({}));
  restart();
  EXPECT_TRUE(endpoint.send(Peer(endpoint.address()), {}) && succeeds(endpoint, 2));
}

TEST_F(Daemon, WorkInAnAreaThatTheNextDaemonRefusesReachesNoOther) {
  start();
  Node node = attach();
  Endpoint endpoint = node.endpoint();
  const SharedBuffer refused = node.allocate(200 << 20);
  ASSERT_TRUE(endpoint.receive(refused.bytes().first(100'000)));
  running->stop();
  running.reset();
  const SharedBuffer accepted = node.allocate(100'000);
  start({.memory_mib = 100});
  EXPECT_EQ(next(endpoint).status, Status::daemon_lost);
}

TEST_F(Daemon, APeerThatHasDialledASecondaryAddressGoesOn) {
  bound.clear();
  start();
  Endpoint own = attach().endpoint();
  Endpoint other =
      Node::open({.link = "udp", .address = "127.0.0.1", .key_file = folder.key_file()}).endpoint();
  ASSERT_TRUE(own.receive({}) && other.send(Peer(Address{0x7f000002, own.address().port}), {}) &&
              succeeds(other));
  const Peer theirs = next(own).peer;
  for (int count = 0; count < 5; ++count) {
    ASSERT_TRUE(own.send(theirs, {}, {.level = Level::visible}));
    restart();
    ASSERT_TRUE(other.receive({}) && succeeds(other) && succeeds(own));
  }
}

TEST_F(Daemon, AHandoverThatItsClientHasChangedIsRefused) {
  using Files = std::vector<pmd_glue::UniqueFd>;
  start();
  const std::string link = running->link;
  backends::ControlClient first(link);
  Files own;
  const std::uint16_t port = first.call({.kind = ipc::Request::Kind::open}, &own).address.port;
  restart();
  const Files handover = std::move(first.take_farewells().at(port));
  backends::ControlClient second(link);
  const auto offer = [&](std::size_t index, const pmd_glue::UniqueFd& other) {
    std::vector<int> files;
    for (const pmd_glue::UniqueFd& each : handover) files.push_back(each.get());
    files.at(index) = other.get();
    return error_of([&] {
      second.call({.kind = ipc::Request::Kind::open, .endpoint = {.port = port}, .continues = true}, nullptr,
                  files);
    });
  };
  for (const std::size_t index : {0, 1, 2, 3, 4}) EXPECT_NE(offer(index, own[3]), "") << index;
  for (const off_t place : {0, 10, 70}) {
    const auto flip = [&] {
      char byte = 0;
      ASSERT_EQ(pread(handover[4].get(), &byte, 1, place), 1);
      byte ^= 1;
      ASSERT_EQ(pwrite(handover[4].get(), &byte, 1, place), 1);
    };
    flip();
    EXPECT_NE(offer(0, handover[0]), "") << place;
    flip();
  }
  EXPECT_NE(offer(3, ipc::make_sealed_file("other", lseek(handover[3].get(), 0, SEEK_END))), "");
  EXPECT_EQ(offer(0, handover[0]), "");
  second.tell({.kind = ipc::Request::Kind::release, .endpoint = {.port = port}});
  EXPECT_NE(offer(0, handover[0]), "") << "it serves once";
}

TEST_F(Daemon, AProgramThatClosesDoesNotWaitLongForADaemonThatStaysAway) {
  start();
  Endpoint endpoint = attach().endpoint({.linger = 10ms});
  ASSERT_TRUE(endpoint.receive({}));
  running->stop();
  running.reset();
  endpoint.close();
  EXPECT_EQ(next(endpoint).status, Status::daemon_lost);
}

TEST_F(Daemon, ANewNodeWaitsForADaemonThatIsRestarting) {
  start();
  running.reset();
  auto opening = std::async(std::launch::async, [this] { return attach().info().up; });
  ASSERT_EQ(opening.wait_for(100ms), std::future_status::timeout);
  start();
  EXPECT_TRUE(opening.get());
}

}  // namespace
}  // namespace tagwire
