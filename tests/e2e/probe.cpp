// A client for the tests and benchmarks that need one in its own process. It uses the public API alone.
//
//   probe COMMAND LINK [NUMBER]
#include <sys/wait.h>

#include <csignal>
#include <functional>
#include <iostream>

#include "tests/e2e/waiting.hpp"
#include "tests/patterns.hpp"

namespace tagwire {
namespace {

using Clock = std::chrono::steady_clock;

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

// A child exposes shared buffers and stops itself. This process then uses them over `udp`.
void stopped(const std::string& link) {
  constexpr std::size_t kSize = 1'000'000;
  const pid_t child = fork();
  if (child == 0) {
    Node node = Node::open({.link = link});
    const SharedBuffer source = node.allocate(kSize);
    const SharedBuffer sink = node.allocate(kSize);
    std::ranges::copy(pattern(kSize, 1), source.bytes().begin());
    Endpoint endpoint = node.endpoint({.port = kDefaultPort});
    require(endpoint.expose(source.bytes(), {.peer = kAnyPeer, .tag = Tag{1}}) &&
                endpoint.expose(sink.bytes(), {.peer = kAnyPeer, .access = Access::write, .tag = Tag{2}}),
            "expose");
    raise(SIGSTOP);
    _exit(succeeds(endpoint, 2) && std::ranges::equal(sink.bytes(), pattern(kSize, 2)) ? 0 : 1);
  }
  int status = 0;
  require(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status), "the child stops");
  Data got(kSize);
  const Data data = pattern(kSize, 2);
  Endpoint endpoint = Node::open({.link = "udp", .address = "127.0.0.1"}).endpoint();
  const Peer peer = endpoint.peer("127.0.0.1");
  const bool served = endpoint.read(peer, Tag{1}, got, {.wait = true}) &&
                      endpoint.write(peer, Tag{2}, data, {.wait = true}) && succeeds(endpoint, 2);
  kill(child, SIGCONT);
  require(waitpid(child, &status, 0) == child && status == 0, "the child finds what was written");
  require(served && same(got, pattern(kSize, 1)), "a stopped client's targets are served");
}

// Clients that each post work and leave, every other one by SIGKILL.
void churn(const std::string& link, int count) {
  for (int index = 0; index < count; ++index) {
    const pid_t child = fork();
    if (child == 0) {
      {
        Data buffer(5000);
        Endpoint endpoint = Node::open({.link = link}).endpoint();
        require(static_cast<bool>(endpoint.receive(Tag{1}, buffer)), "receive");
        if (index % 50 < 2)
          require(endpoint.send(Peer(endpoint.address()), buffer) && succeeds(endpoint), "send");
        if (index % 2 == 1) raise(SIGKILL);
      }
      _exit(0);
    }
    int status = 0;
    require(waitpid(child, &status, 0) == child && status == (index % 2 == 1 ? SIGKILL : 0),
            "each client is served");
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
    require(static_cast<bool>(endpoint->receive({})), "receive");
    std::cout << "waiting\n" << std::flush;
    std::cout << name(next(*endpoint).status) << '\n' << std::flush;
    --daemons;
  }
}

// Sends from eight kernel sockets to an endpoint on each of two cores. After its report it waits for
// input, so that the test can look at the rules.
void steer(const std::string& link) {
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
  std::cout << "end\n" << std::flush;
  std::cin.get();
}

// One 64-byte send after another between two endpoints. Prints the mean nanoseconds until each is received.
void latency(const std::string& link, int milliseconds) {
  Node node = Node::open({.link = link, .address = "127.0.0.1"});
  const SharedBuffer buffer = node.allocate(128);
  std::array endpoints{node.endpoint(), node.endpoint()};
  std::int64_t count = 0;
  const auto start = Clock::now();
  for (Completion done; Clock::now() - start < std::chrono::milliseconds(milliseconds); ++count) {
    Endpoint& to = endpoints[count % 2];
    require(
        to.receive(buffer.bytes().last(64)) &&
            endpoints[1 - (count % 2)].send(Peer(to.address()), buffer.bytes().first(64), {.patient = true}),
        "send");
    while (to.poll({&done, 1}) == 0 || done.kind != Kind::receive)
      require(done.status == Status::ok, "an operation failed");
  }
  std::cout << (Clock::now() - start).count() / count << '\n';
}

// 64-byte sends between two of this client's endpoints. Prints how many arrive in a second.
void rate(const std::string& link, int milliseconds) {
  constexpr std::size_t kDepth = 256;
  Node node = Node::open({.link = link});
  const SharedBuffer buffer = node.allocate(3 * kDepth * 64);
  const auto slot = [&](std::size_t index) { return buffer.bytes().subspan(index * 64, 64); };
  Endpoint from = node.endpoint();
  Endpoint to = node.endpoint();
  const Peer peer(to.address());
  const auto receive = [&](std::size_t index) {
    require(static_cast<bool>(to.receive(Tag{1}, slot(index), {.context = index})), "receive");
  };
  const auto send = [&](std::size_t index) {
    require(static_cast<bool>(from.send(peer, Tag{1}, slot(index), {.context = index})), "send");
  };
  for (std::size_t index = 0; index < 2 * kDepth; ++index) receive(index);
  for (std::size_t index = 2 * kDepth; index < 3 * kDepth; ++index) send(index);

  std::array<Completion, 128> batch;
  const auto run = [&](Clock::duration time) {
    std::uint64_t arrived = 0;
    for (const auto end = Clock::now() + time; Clock::now() < end;) {
      for (Endpoint* endpoint : {&to, &from}) {
        for (const Completion& done : std::span(batch).first(endpoint->poll(batch))) {
          require(done.status == Status::ok, "an operation failed");
          arrived += endpoint == &to ? 1 : 0;
          endpoint == &to ? receive(done.context) : send(done.context);
        }
      }
    }
    return arrived;
  };
  run(100ms);
  std::cout << run(std::chrono::milliseconds(milliseconds)) * 1000 / milliseconds << '\n';
}

}  // namespace
}  // namespace tagwire

int main(int argc, char** argv) try {
  using namespace tagwire;
  require(argc >= 3, "usage: probe COMMAND LINK [NUMBER]");
  const int number = argc > 3 ? std::stoi(argv[3]) : 0;
  const std::map<std::string, std::function<void()>> commands{
      {"stopped", [&] { stopped(argv[2]); }},         {"churn", [&] { churn(argv[2], number); }},
      {"outlive", [&] { outlive(argv[2], number); }}, {"steer", [&] { steer(argv[2]); }},
      {"latency", [&] { latency(argv[2], number); }}, {"rate", [&] { rate(argv[2], number); }}};
  commands.at(argv[1])();
} catch (const std::exception& error) {
  std::cerr << "probe: " << error.what() << '\n';
  return 1;
}
