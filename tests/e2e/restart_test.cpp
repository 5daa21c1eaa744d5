// Programs across a stop and a restart of the daemon.
#include <sys/epoll.h>

#include <future>

#include "engine/api/handles.hpp"
#include "tests/e2e/daemon_fixture.hpp"

namespace tagwire {
namespace {

std::pair<Kind, Status> news(Endpoint& endpoint) {
  const Completion done = next(endpoint);
  return {done.kind, done.status};
}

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

TEST_F(Daemon, OnlyAReattachingNodeIsToldOfAStopAndNewWorkIsThenSafeToRetry) {
  start();
  Endpoint told = attach({.reattach = true}).endpoint();
  Endpoint plain = attach().endpoint();
  running->announce_stop();
  ASSERT_EQ(news(told), std::pair(Kind::daemon, Status::daemon_stopping));
  ASSERT_TRUE(told.receive({}) && plain.send(Peer(told.address()), {}));
  ASSERT_EQ(news(plain), std::pair(Kind::send, Status::ok)) << "there is time to finish";
  ASSERT_TRUE(succeeds(told));

  running->retire();
  ASSERT_TRUE(plain.send(Peer(told.address()), {}));
  const Completion refused = next(plain);
  EXPECT_EQ(std::pair(refused.status, refused.effect), std::pair(Status::daemon_lost, Effect::none));
  start();
  ASSERT_EQ(news(told), std::pair(Kind::daemon, Status::daemon_lost));
  ASSERT_EQ(news(told), std::pair(Kind::daemon, Status::ok));
}

// Each atomic adds one to a counter, so an operation that was cut off or that lied would show.
TEST_F(Daemon, AStopUnderLoadCutsNoOperationOff) {
  start();
  Node remote = Node::open({.link = "udp", .address = "127.0.0.1", .key_file = folder.key_file()});
  std::array endpoints{attach().endpoint(), remote.endpoint()};
  std::array<std::uint64_t, 2> counters{};
  std::array<Key, 2> keys{};
  for (const int side : {0, 1})
    keys[side] = endpoints[side].open_region(std::span(&counters[side], 1), {.access = Access::atomic}).key();
  const std::array peers{Peer(endpoints[1].address()), Peer(endpoints[0].address())};
  std::atomic<int> busy = 0;
  const auto load = [&](int side) {
    Endpoint& endpoint = endpoints[side];
    const std::uint64_t one = 1;
    std::uint64_t added = 0;
    Peer peer = peers[side];
    for (int open = 0, failed = 0; open > 0 || failed == 0;) {
      for (; open < 32 && failed == 0; ++open)
        EXPECT_TRUE(endpoint.atomic(peer, keys[1 - side], Atomic::of(AtomicOp::add, one)));
      const Completion done = next(endpoint);
      if (done.kind == Kind::region) continue;
      --open;
      peer = done.peer;
      if (done.status == Status::ok && ++added == 1000) ++busy;
      failed += done.status != Status::ok ? 1 : 0;
      EXPECT_EQ(done.effect, done.status == Status::ok ? Effect::complete : Effect::none)
          << name(done.status);
    }
    return added;
  };
  std::array added{std::async(std::launch::async, load, 0), std::async(std::launch::async, load, 1)};
  while (busy < 2) std::this_thread::yield();
  running->announce_stop();
  running->retire();
  const std::array counted{added[1].get(), added[0].get()};
  for (Endpoint& endpoint : endpoints) endpoint.close();
  EXPECT_EQ(counters, counted);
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
