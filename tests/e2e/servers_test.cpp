// What servers and bindings need of the API in every mode: identities, the ends of operations, waits and
// threads.
#include <fstream>
#include <future>
#include <set>

#include "engine/runtime/key_file.hpp"
#include "tests/e2e/every_mode.hpp"

namespace tagwire {
namespace {

class OneNode : public testing::TestWithParam<Mode> {
 protected:
  // The first call starts the daemon, with these options of its own.
  Node open(NodeOptions options = {}, const std::string& daemons_list = "") {
    NodeOptions link = GetParam() == Mode::daemon ? NodeOptions{.allow_list_file = daemons_list} : options;
    link.link = "udp";
    link.address = "127.0.0.1";
    link.key_file = folder.key_file();
    if (GetParam() != Mode::in_line) link.cores.assign(cores, -1);
    if (GetParam() != Mode::daemon) return Node::open(link);
    if (!daemon) daemon.emplace(daemon::Settings{link, folder / "socket"});
    options.link = daemon->link;
    return Node::open(options);
  }
  static Endpoint endpoint(Node& node, const std::string& key_file = "", const std::string& list = "") {
    return node.endpoint({.max_operations = 1024,
                          .max_peers = 16,
                          .unexpected_bytes = 1 << 20,
                          .linger = 0s,
                          .node_key_file = key_file,
                          .allow_list_file = list});
  }

  PublicKey make_key(const std::string& name) {
    runtime::create_key_file(folder / name, runtime::kNodeKey);
    return crypto::KeyPair::from(runtime::read_key_file(folder / name, runtime::kNodeKey).front()).public_key;
  }
  std::string list_of(const std::string& name, std::initializer_list<PublicKey> keys) {
    std::ofstream file(folder / name);
    for (const PublicKey& key : keys) file << format_key(key) << "\r\n";
    return folder / name;
  }
  static Status reach(Endpoint& from, const Endpoint& to) {
    return from.send(Peer(to.address()), Tag{1}, {}) ? next(from).status : Status::invalid_argument;
  }

  std::size_t cores = 1;
  ScratchFolder folder;
  std::optional<DaemonThread> daemon;
};

constexpr std::array kPlaces{"Inline", "Cores", "Daemon"};
INSTANTIATE_TEST_SUITE_P(, OneNode, testing::Values(Mode::in_line, Mode::cores, Mode::daemon),
                         [](const auto& each) { return kPlaces[each.index]; });

TEST_P(OneNode, SixteenMembersEachGetPeersAndKeepThem) {
  constexpr std::uint32_t kMembers = 16;
  cores = 2;
  Node node = open();
  std::vector<Endpoint> members;
  for (std::uint32_t member = 0; member < kMembers; ++member) {
    members.push_back(node.endpoint({.port = members.empty() ? std::uint16_t{0} : members[0].address().port,
                                     .max_operations = 16,
                                     .max_peers = 64,
                                     .unexpected_bytes = 1 << 16,
                                     .linger = 0s,
                                     .member = member,
                                     .members = kMembers}));
    ASSERT_TRUE(members.back().receive({}));
  }
  const Peer shared(members[0].address());
  Node far = Node::open({.link = "udp", .address = "127.0.0.1", .key_file = folder.key_file()});
  // Returns the member that has had the message.
  const auto send_from = [&](Endpoint& client) {
    EXPECT_TRUE(client.send(shared, {}, {.level = Level::reusable}) && succeeds(client));
    std::array<Completion, 1> done;
    std::size_t member = 0;
    for (; members[member].poll(done) == 0; member = (member + 1) % kMembers) client.poll({});
    EXPECT_EQ(std::pair(done[0].status, done[0].peer.identity() % kMembers), std::pair(Status::ok, member));
    EXPECT_TRUE(members[member].receive({}));
    return member;
  };

  Endpoint hasty =
      far.endpoint({.max_operations = 16, .max_peers = 1, .idle_timeout = 1ms, .dead_timeout = 4ms});
  const std::size_t first = send_from(hasty);
  for (int sessions = 2; sessions <= 8; ++sessions) {
    while (hasty.path(shared)) hasty.poll({});
    EXPECT_EQ(send_from(hasty), first);
  }

  int clients = 0;
  for (std::set<std::size_t> reached; reached.size() < kMembers;) {
    Endpoint client =
        far.endpoint({.max_operations = 4, .max_peers = 1, .unexpected_bytes = 0, .linger = 0s});
    reached.insert(send_from(client));
    ASSERT_LT(++clients, 1000);
  }
}

TEST_P(OneNode, AMemberMustFitItsPort) {
  Node node = open();
  std::optional<Endpoint> first = node.endpoint({.members = 2});
  const std::uint16_t port = first->address().port;
  const Endpoint second = node.endpoint({.port = port, .member = 1, .members = 2});
  for (const auto& [member, members] : {std::pair(0U, 1U), {0, 2}, {2, 2}, {2, 3}, {0, 65}})
    EXPECT_THROW(node.endpoint({.port = port, .member = member, .members = members}), Error)
        << member << members;
  first.reset();
  EXPECT_NO_THROW(node.endpoint({.port = port, .members = 2}));
}

TEST_P(OneNode, EachEndpointProvesItsOwnKeyAndAdmitsOnlyItsOwnList) {
  const PublicKey ann = make_key("ann");
  const PublicKey bob = make_key("bob");
  const PublicKey own = make_key("own");
  Node node = open();
  Endpoint server = endpoint(node, folder / "own", list_of("list", {ann}));
  Endpoint of_ann = endpoint(node, folder / "ann");
  Endpoint of_bob = endpoint(node, folder / "bob");
  Endpoint plain = endpoint(node);
  EXPECT_EQ(std::tuple(server.public_key(), of_bob.public_key(), plain.public_key()),
            std::tuple(own, bob, node.info().public_key));

  ASSERT_EQ(reach(of_ann, server), Status::ok);
  EXPECT_EQ(server.public_key(server.peek(Tag{1}).value().peer), ann);
  EXPECT_EQ(of_ann.public_key(Peer(server.address())), own);
  EXPECT_EQ(reach(of_bob, server), Status::not_allowed);
  EXPECT_EQ(reach(plain, server), Status::not_allowed);
  EXPECT_EQ(reach(of_bob, plain), Status::ok);
}

TEST_P(OneNode, AnEndpointsListCannotWidenItsNodesOrItsDaemons) {
  const PublicKey ann = make_key("ann");
  const PublicKey bob = make_key("bob");
  const PublicKey eve = make_key("eve");
  const PublicKey own = make_key("own");
  Node node = open({.node_key_file = folder / "own", .allow_list_file = list_of("node's", {ann, eve})},
                   list_of("daemon's", {ann, bob}));
  EXPECT_EQ(node.info().public_key, own);
  Endpoint server = endpoint(node, "", list_of("endpoint's", {ann, bob, eve}));
  Node outside = Node::open({.link = "udp", .address = "127.0.0.1", .key_file = folder.key_file()});
  const auto outcome = [&](const std::string& name) {
    Endpoint client = endpoint(outside, folder / name);
    return reach(client, server);
  };
  EXPECT_EQ(outcome("ann"), Status::ok);
  EXPECT_EQ(outcome("bob"), Status::not_allowed);
  // The daemon's list holds even for a key that its client has chosen.
  EXPECT_EQ(outcome("own"), GetParam() == Mode::daemon ? Status::not_allowed : Status::ok);
  EXPECT_EQ(outcome("eve"), GetParam() == Mode::daemon ? Status::not_allowed : Status::ok);
}

TEST_P(OneNode, ABadKeyFileOrListIsNamed) {
  Node node = open();
  std::ofstream(folder / "bad") << "nonsense\n";
  for (const bool as_key : {false, true}) {
    try {
      endpoint(node, as_key ? folder / "bad" : "", as_key ? "" : folder / "bad");
      ADD_FAILURE();
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find(folder / "bad" + ": line 1"), std::string::npos)
          << error.what();
    }
  }
}

TEST_P(OneNode, AMessageGivesItsSendersKeyAfterTheSenderHasClosed) {
  const PublicKey ann = make_key("ann");
  Node node = open();
  Endpoint server = endpoint(node);
  Endpoint client = endpoint(node, folder / "ann");
  ASSERT_EQ(reach(client, server), Status::ok);
  const Peer sender = server.peek(Tag{1}).value().peer;
  ASSERT_TRUE(server.receive(Tag{2}, {}, {.peer = sender}));
  client.close();
  ASSERT_EQ(next(server).status, Status::peer_closed);
  ASSERT_TRUE(server.receive(Tag{1}, {}));
  EXPECT_EQ(server.public_key(next(server).peer), ann);
  EXPECT_EQ(server.public_key(Peer(sender.address())), std::nullopt) << "nobody is at that address now";
}

TEST_P(OneNode, OnlyAnOperationsLastCompletionSaysSo) {
  Node node = open();
  Endpoint server = endpoint(node);
  Endpoint client = endpoint(node);
  Data messages(2);
  Data memory(8);
  const Data byte(1);
  const Region region = server.open_region(memory, {.access = Access::write, .report = true});
  ASSERT_TRUE(region && server.receive_many(messages) && server.receive(Tag{1}, {}));
  std::vector<std::pair<Kind, bool>> seen;
  const auto take = [&](Endpoint& from, int count) {
    for (; count > 0; --count) {
      const Completion done = next(from);
      seen.emplace_back(done.kind, done.last);
    }
  };
  const Peer peer(server.address());
  ASSERT_TRUE(client.send(peer, byte) && client.send(peer, byte) && client.send(peer, Tag{1}, {}) &&
              client.write(peer, region.key(), byte, {.fence = true}));
  take(server, 5);
  server.revoke(region);
  take(server, 1);
  take(client, 1);
  EXPECT_EQ(seen, (decltype(seen){{Kind::receive, false},
                                  {Kind::receive, false},
                                  {Kind::release, true},
                                  {Kind::receive, true},
                                  {Kind::access, false},
                                  {Kind::region, true},
                                  {Kind::send, true}}));
}

TEST_P(OneNode, ATargetEndsWithTheSendThatNamesItOnlyIfThatFails) {
  Node node = open();
  Endpoint server = endpoint(node);
  Endpoint client = endpoint(node);
  const Peer peer(server.address());
  const Target kept = client.expose({}, {.peer = peer, .context = 1});
  ASSERT_TRUE(client.send(peer, Tag{1}, {}, {.target = kept.handle()}) && succeeds(client));
  const Target ended = client.expose({}, {.peer = peer, .context = 2});
  const SendOptions unmatched{.level = Level::visible, .timeout = 1ms, .target = ended.handle()};
  ASSERT_TRUE(client.send(peer, Tag{2}, {}, unmatched));
  EXPECT_EQ(next(client).status, Status::expired);
  const Completion done = next(client);
  EXPECT_EQ(std::tuple(done.kind, done.context, done.status), std::tuple(Kind::target, 2U, Status::expired));

  // The id of a target that has ended means no later one.
  const Target later = client.expose({}, {.peer = peer});
  ASSERT_TRUE(client.send(peer, Tag{2}, {}, unmatched));
  EXPECT_EQ(next(client).kind, Kind::send);
  EXPECT_TRUE(client.revoke(kept) && client.revoke(later));
}

tw_status wait_for_long(Endpoint& endpoint) {
  tw_completion done;
  std::size_t count = 0;
  return tw_wait(endpoint.native_handle(), &done, sizeof done, 1, &count, Duration(60s).count());
}

TEST_P(OneNode, OtherThreadsAndSignalsEndAWaitOnlyIfThatWasAskedFor) {
  Node node = open({.interruptible = true});
  Endpoint waiting = endpoint(node);
  ASSERT_TRUE(waiting.interrupt());
  EXPECT_EQ(wait_for_long(waiting), TW_INTERRUPTED);
  // While it spins, and while it sleeps.
  for (const Duration delay : {Duration(50us), Duration(20ms)}) {
    const std::jthread other([&] { std::this_thread::sleep_for(delay), waiting.interrupt(); });
    EXPECT_EQ(wait_for_long(waiting), TW_INTERRUPTED);
  }

  const auto before = std::signal(SIGUSR1, [](int) {});
  std::jthread signaller([target = pthread_self()](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(5ms)) pthread_kill(target, SIGUSR1);
  });
  EXPECT_EQ(wait_for_long(waiting), TW_INTERRUPTED);
  Node usual = open();
  Endpoint steady = endpoint(usual);
  EXPECT_FALSE(steady.interrupt());
  const Time start = Time::clock::now();
  Completion done;
  EXPECT_EQ(steady.wait({&done, 1}, 30ms), 0U);
  EXPECT_GE(Time::clock::now() - start, 29ms);
  signaller = {};
  std::signal(SIGUSR1, before);
}

TEST_P(OneNode, ThreadsShareEndpointsWhileOthersWaitOnThemAndOpenMore) {
  constexpr int kEach = 300;
  Node node = open({.thread_safe = true, .interruptible = true});
  Endpoint server = endpoint(node);
  Endpoint client = endpoint(node);
  std::array<std::atomic<int>, 4 * kEach> seen{};
  std::atomic<int> left = seen.size();
  const auto collect = [&](Endpoint& from) {
    for (Completion done; left > 0;) {
      if (from.wait({&done, 1}, 60s) == 0) continue;
      seen.at(done.context) += done.status == Status::ok ? 1 : 100;
      --left;
    }
    server.interrupt();
    client.interrupt();
  };
  const auto post = [&](std::uint64_t first) {
    for (std::uint64_t number = first; number < first + kEach; ++number) {
      EXPECT_TRUE(server.receive(Tag{number}, {}, {.context = 2 * number}));
      EXPECT_TRUE(client.send(Peer(server.address()), Tag{number}, {}, {.context = (2 * number) + 1}));
      if (number % 100 != 0) continue;
      // The others fall asleep.
      std::this_thread::sleep_for(3ms);
      EXPECT_TRUE(endpoint(node).public_key() && !node.allocate(100).bytes().empty() &&
                  !node.counters().empty());
    }
  };
  {
    const std::array threads{std::jthread(collect, std::ref(server)), std::jthread(collect, std::ref(server)),
                             std::jthread(collect, std::ref(client)), std::jthread(post, 0),
                             std::jthread(post, kEach)};
  }
  EXPECT_EQ(std::ranges::count(seen, 1, [](const auto& each) { return each.load(); }), std::ssize(seen));
}

TEST_P(OneNode, TheDescriptorKeepsItsRuleOnANodeForThreads) {
  Node node = open({.thread_safe = true});
  Endpoint server = endpoint(node);
  Endpoint client = endpoint(node);
  const int descriptor = server.descriptor();
  for (int round = 0; round < 3; ++round) {
    Completion done;
    ASSERT_TRUE(server.receive(Tag{1}, {}));
    ASSERT_EQ(server.wait({&done, 1}, 2ms), 0U);
    ASSERT_EQ(reach(client, server), Status::ok);
    ASSERT_TRUE(readable(descriptor, 60'000));
    ASSERT_TRUE(succeeds(server));
  }
}

TEST(Keys, TheirTextIsReadAsUsersSaveItAndNeverRepeatedInAnError) {
  PublicKey key{1, 2, 0xab};
  const std::string text = format_key(key);
  EXPECT_EQ(text, "tagwire-public-key-1:0102ab" + std::string(58, '0'));
  EXPECT_EQ(parse_key(" " + text + "\r\n"), key);
  for (const std::string& bad :
       {text + "0", text.substr(0, 84), "tagwire-node-key-1:" + text.substr(21), std::string()}) {
    EXPECT_EQ(tw_key_parse(bad.c_str(), key.data()), TW_BAD_CONFIGURATION);
    EXPECT_EQ(std::string(tw_last_error()).find("0102ab"), std::string::npos);
  }
  std::array<char, TW_KEY_TEXT_SIZE - 1> too_short{};
  EXPECT_EQ(tw_key_format(key.data(), too_short.data(), too_short.size()), TW_INVALID_ARGUMENT);
  const tw_address moved = tw_address_with_port(tw_detail::to_c(Address::parse(text + "@[fd00::2]:7")), 9);
  EXPECT_EQ(tw_detail::from_c(moved).to_string(), text + "@[fd00::2]:9");
}

}  // namespace
}  // namespace tagwire
