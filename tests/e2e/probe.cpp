// A client for the tests and benchmarks that need one in its own process. It uses the public API alone.
//
//   probe COMMAND LINK [NUMBER]
#include "tests/e2e/probe.hpp"

namespace tagwire {
namespace {

// A child exposes shared buffers and stops itself. This process then uses them over `udp`.
void stopped(const std::string& link, int /*number*/) {
  constexpr std::size_t kSize = 1'000'000;
  const pid_t child = start_child([&] {
    Node node = Node::open({.link = link});
    const SharedBuffer source = node.allocate(kSize);
    const SharedBuffer sink = node.allocate(kSize);
    std::ranges::copy(pattern(kSize, 1), source.bytes().begin());
    Endpoint endpoint = node.endpoint({.port = kDefaultPort});
    require(endpoint.expose(source.bytes(), {.peer = kAnyPeer, .tag = Tag{1}}) &&
                endpoint.expose(sink.bytes(), {.peer = kAnyPeer, .access = Access::write, .tag = Tag{2}}),
            "expose");
    raise(SIGSTOP);
    require(succeeds(endpoint, 2) && std::ranges::equal(sink.bytes(), pattern(kSize, 2)), "the write");
  });
  require(WIFSTOPPED(status_of(child, WUNTRACED)), "the child stops");
  Data got(kSize);
  const Data data = pattern(kSize, 2);
  Endpoint endpoint = Node::open({.link = "udp", .address = "127.0.0.1"}).endpoint();
  const Peer peer = endpoint.peer("127.0.0.1");
  const bool served = endpoint.read(peer, Tag{1}, got, {.wait = true}) &&
                      endpoint.write(peer, Tag{2}, data, {.wait = true}) && succeeds(endpoint, 2);
  kill(child, SIGCONT);
  require(status_of(child) == 0, "the child finds what was written");
  require(served && same(got, pattern(kSize, 1)), "a stopped client's targets are served");
}

// Clients that each post work and leave, every other one by SIGKILL.
void churn(const std::string& link, int count) {
  for (int index = 0; index < count; ++index) {
    const pid_t child = start_child([&] {
      Data buffer(5000);
      Endpoint endpoint = Node::open({.link = link}).endpoint();
      require(endpoint.receive(Tag{1}, buffer), "receive");
      if (index % 50 < 2)
        require(endpoint.send(Peer(endpoint.address()), buffer) && succeeds(endpoint), "send");
      if (index % 2 == 1) raise(SIGKILL);
    });
    require(status_of(child) == (index % 2 == 1 ? SIGKILL : 0), "each client is served");
  }
}

// Exchanges one message, and then waits for what never comes. After each daemon it attaches to the next.
void outlive(const std::string& link, int daemons) {
  for (const auto give_up = Clock::now() + 100s; daemons > 0 && Clock::now() < give_up;) {
    std::optional<Endpoint> endpoint;
    try {
      endpoint = Node::open({.link = link}).endpoint();
    } catch (const Error&) {
      poll(nullptr, 0, 10);
      continue;
    }
    require(endpoint->receive({}) && endpoint->send(Peer(endpoint->address()), {}) && succeeds(*endpoint, 2),
            "send");
    require(endpoint->receive({}), "receive");
    std::cout << "waiting\n" << std::flush;
    std::cout << name(next(*endpoint).status) << '\n' << std::flush;
    --daemons;
  }
}

// Sends from eight kernel sockets to an endpoint on each of two cores. After its report it waits for
// input, so that the test can look at the rules.
void steer(const std::string& link, int /*number*/) {
  Node node = Node::open({.link = link});
  Node sender = Node::open({.link = "udp"});
  std::array endpoints{node.endpoint({.linger = 0s, .core = 0}), node.endpoint({.linger = 0s, .core = 1})};
  const Counters before = node.counters();
  for (int socket = 0; socket < 8; ++socket) {
    Endpoint from = sender.endpoint({.linger = 0s});
    for (int round = 0; round < 20; ++round) {
      Endpoint& to = endpoints[round % 2];
      require(to.receive({}) && from.send(Peer(to.address()), {}) && succeeds(from) && succeeds(to), "send");
    }
  }
  std::cout << "steering=" << node.info().steering << "\nreason=" << node.info().steering_reason << '\n';
  for (const auto& [name, value] : node.counters())
    std::cout << name << '=' << value - before.at(name) << '\n';
  hand_over("end");
}

}  // namespace
}  // namespace tagwire

int main(int argc, char** argv) try {
  using namespace tagwire;
  require(argc >= 3, "usage: probe COMMAND LINK [NUMBER]");
  ProbeCommands commands{{"stopped", stopped}, {"churn", churn}, {"outlive", outlive}, {"steer", steer}};
  commands.merge(limit_commands());
  commands.merge(cost_commands());
  commands.merge(host_commands());
  commands.at(argv[1])(argv[2], argc > 3 ? std::stoi(argv[3]) : 0);
} catch (const std::exception& error) {
  std::cerr << "probe: " << error.what() << '\n';
  return 1;
}
