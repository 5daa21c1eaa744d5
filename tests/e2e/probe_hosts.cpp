// The commands of `probe` that reach other hosts. They read addresses from standard input.
#include <sys/resource.h>

#include "tests/e2e/probe.hpp"

namespace tagwire {
namespace {

// Any endpoint refuses a write with this tag, which shows that it is there.
constexpr Tag kNoTarget{~std::uint64_t{0}};

// One long-lived endpoint. It makes a round trip to each address that it reads, and prints how that ended.
// With a number, it gives a dead peer that many seconds, and any other a minute.
void visit(const std::string& link, int seconds) {
  Node node = Node::open({.link = link});
  Endpoint endpoint =
      node.endpoint(seconds == 0 ? EndpointOptions{.peer_timeout = 3s}
                                 : EndpointOptions{.peer_timeout = 60s, .dead_timeout = seconds * 1s});
  for (std::string address; std::cin >> address;) {
    require(endpoint.write(endpoint.peer(address), kNoTarget, {}), "write");
    const Completion done = next(endpoint);
    std::cout << name(done.status) << ' ' << done.peer.address().to_string() << ' '
              << endpoint.path(done.peer).value_or(Path{}).mtu << ' '
              << endpoint.counters().at("sessions_opened") << '\n'
              << std::flush;
  }
}

// Opens that many endpoints, which all connect to the address that it then reads. Prints how many succeeded.
void storm(const std::string& link, int count) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  Node node = Node::open({.link = link});
  std::vector<Endpoint> endpoints;
  endpoints.reserve(count);
  while (std::cmp_less(endpoints.size(), count))
    endpoints.push_back(
        node.endpoint({.max_operations = 8, .max_peers = 1, .unexpected_bytes = 0, .linger = 0s}));
  std::cout << "ready\n" << std::flush;
  std::string address;
  std::cin >> address;
  const Peer server(Address::parse(address));
  for (Endpoint& endpoint : endpoints) require(endpoint.write(server, kNoTarget, {}), "write");
  std::cout << std::ranges::count_if(endpoints, [](Endpoint& each) {
    return next(each).status == Status::no_target;
  }) << '\n' << std::flush;
  // Closing them one by one would take longer than the storm.
  _exit(0);
}

// Prints how an atomic with a comparison ends at the address that it reads.
void compare(const std::string& link, int /*unused*/) {
  Node node = Node::open({.link = link});
  Endpoint endpoint = node.endpoint();
  std::string address;
  std::cin >> address;
  const std::array<std::byte, 8> number{};
  const Atomic swap{.op = AtomicOp::masked_swap, .operands = number, .compare = number};
  require(endpoint.atomic(endpoint.peer(address), kNoTarget, swap), "atomic");
  std::cout << name(next(endpoint).status) << '\n';
}

}  // namespace

ProbeCommands host_commands() { return {{"visit", visit}, {"storm", storm}, {"compare", compare}}; }

}  // namespace tagwire
