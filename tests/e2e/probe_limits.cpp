// The commands of `probe` that meet a limit: of memory, of address space, or of patience with a stopped
// process.
#include <fcntl.h>
#include <sys/mman.h>

#include "tests/e2e/probe.hpp"

namespace tagwire {
namespace {

constexpr std::size_t kMiB = 1 << 20;

void exchange_message(Endpoint& endpoint, ConstBytes from, Bytes to) {
  require(endpoint.receive(to) && endpoint.send(Peer(endpoint.address()), from) && succeeds(endpoint, 2) &&
              std::ranges::equal(from, to),
          "a message arrives whole");
}

void exchange_message(Endpoint& endpoint) {
  const Data data = pattern(100'000);
  Data got(data.size());
  exchange_message(endpoint, data, got);
}

// Sends one ordinary buffer again and again, to an endpoint that receives nothing, until a call is refused.
// Prints the refusal, and this process's peak in KiB.
void flood(const std::string& link, int /*number*/) {
  const Data data = pattern(kMiB);
  Node node = Node::open({.link = link});
  Endpoint receiver = node.endpoint({.linger = 0s});
  Endpoint sender = node.endpoint({.linger = 0s});
  Status status = Status::ok;
  while (status == Status::ok) status = sender.send(Peer(receiver.address()), data).status();
  // What has been posted goes as far as it can.
  std::array<Completion, 1> none;
  require(sender.wait(none, 500ms) == 0, "no send ends");
  std::cout << name(status) << ' ' << own_kib("VmHWM:") << '\n';
}

// A tagged read between two ordinary buffers. Prints how many KiB this process's peak has grown by.
void long_read(const std::string& link, int mebibytes) {
  Data sink(mebibytes * kMiB, std::byte{1});
  // Nobody writes it, so it takes no memory.
  void* const zeros = mmap(nullptr, sink.size(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(zeros != MAP_FAILED, "mmap");
  const std::uint64_t before = own_kib("VmRSS:");
  Node node = Node::open({.link = link});
  Endpoint server = node.endpoint();
  Endpoint client = node.endpoint();
  const Target target =
      server.expose(ConstBytes(static_cast<std::byte*>(zeros), sink.size()), {.peer = kAnyPeer});
  require(target && client.read(Peer(server.address()), target.tag(), sink) && succeeds(client) &&
              succeeds(server) && std::memcmp(sink.data(), zeros, sink.size()) == 0,
          "the read is whole");
  std::cout << own_kib("VmHWM:") - before << '\n';
}

// A child exposes ordinary memory and stops itself. This process reads or writes it over `udp`, and prints
// how that ends.
void stopped_owner(const std::string& link, int writes) {
  Data memory = pattern(kMiB);
  const pid_t child = start_child([&] {
    Endpoint endpoint = Node::open({.link = link}).endpoint({.port = kDefaultPort, .peer_timeout = 1s});
    require(endpoint.expose(memory, {.peer = kAnyPeer, .access = Access::read_write, .tag = Tag{1}}),
            "expose");
    raise(SIGSTOP);
    // All of the write has reached the daemon, and lands now.
    require(succeeds(endpoint) == (writes != 0), "the target ends");
    exchange_message(endpoint);
  });
  require(WIFSTOPPED(status_of(child, WUNTRACED)), "the child stops");
  Endpoint endpoint = Node::open({.link = "udp", .address = "127.0.0.1"}).endpoint();
  const Peer peer = endpoint.peer("127.0.0.1");
  require(writes != 0 ? endpoint.write(peer, Tag{1}, memory, {.wait = true})
                      : endpoint.read(peer, Tag{1}, memory, {.wait = true}),
          "post");
  Completion done{.status = Status::try_again};
  endpoint.wait({&done, 1}, 30s);
  kill(child, SIGCONT);
  require(status_of(child) == 0, "the child's endpoint works when it goes on");
  std::cout << name(done.status) << '\n';
}

// Makes one kind of call once the caller has stopped the daemon, and reports when that has returned.
void stopped_daemon(const std::string& link, int call) {
  Data buffer(kMiB);
  Node node = Node::open({.link = link});
  std::optional<Endpoint> endpoint = node.endpoint();
  exchange_message(*endpoint);
  const Operation receive = endpoint->receive(buffer);
  const auto is_refused = [](const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      return std::string_view(error.what()).find("does not answer") != std::string_view::npos;
    }
    return false;
  };
  const auto is_lost = [&] { return next(*endpoint).status == Status::daemon_lost; };
  const std::vector<std::function<bool()>> calls{
      [&] { return endpoint->close(), is_lost(); },
      [&] { return !endpoint->cancel(receive) && is_lost(); },
      [&] { return endpoint.reset(), true; },
      [&] { return is_refused([&] { node.endpoint(); }); },
      [&] { return !node.info().up; },
      [&] { return node.allocate(kMiB).bytes().size() == kMiB; },
      [&] { return is_refused([&] { Node::open({.link = link}); }); },
      [&] { return endpoint->send(Peer(endpoint->address()), buffer) && is_lost(); }};
  hand_over("ready");
  require(calls.at(call)(), "the call ends as it should");
  hand_over("returned");
  Endpoint fresh = node.endpoint();
  exchange_message(fresh);
}

// Eight endpoints of the default size, which all work. A number above 0 asks for a polling core.
void eight_endpoints(const std::string& link, int cores) {
  Node node = Node::open({.link = link, .address = "127.0.0.1", .cores = std::vector(cores, -1)});
  std::vector<Endpoint> endpoints;
  while (endpoints.size() < 8) exchange_message(endpoints.emplace_back(node.endpoint()));
  const SharedBuffer buffer = node.allocate(2 * kMiB);
  exchange_message(endpoints[0], buffer.bytes().first(kMiB), buffer.bytes().last(kMiB));
}

// Processes that all attach at once, and each hold an endpoint until all have one.
void crowd(const std::string& link, int count) {
  std::array<int, 2> start{};
  std::array<int, 2> served{};
  require(pipe(start.data()) == 0 && pipe(served.data()) == 0, "pipe");
  const auto await_all = [](std::array<int, 2> gate) {
    char none = 0;
    require(close(gate[1]) == 0 && read(gate[0], &none, 1) == 0, "the gate opens");
  };
  std::vector<pid_t> children;
  while (std::cmp_less(children.size(), count)) {
    children.push_back(start_child([&] {
      await_all(start);
      Endpoint endpoint = Node::open({.link = link}).endpoint({.linger = 0s});
      exchange_message(endpoint);
      await_all(served);
    }));
  }
  close(start[1]);
  close(served[1]);
  std::cout << std::ranges::count_if(children, [](pid_t child) { return status_of(child) == 0; }) << '\n';
}

// Opens a node with no link given, each time that the caller asks. Prints its link, or the error.
void default_nodes(const std::string& /*link*/, int count) {
  for (; count > 0; --count) {
    try {
      hand_over(Node::open().info().link);
    } catch (const Error& error) {
      hand_over(error.what());
    }
  }
}

// Opens endpoints until that fails. Prints the error, and whether the link is up.
void use_up_descriptors(const std::string& link, int /*number*/) {
  Node node = Node::open({.link = link, .address = "127.0.0.1"});
  std::vector<Endpoint> endpoints;
  exchange_message(endpoints.emplace_back(node.endpoint()));
  try {
    while (endpoints.size() < 1000) endpoints.push_back(node.endpoint({.max_operations = 16, .linger = 0s}));
  } catch (const Error& error) {
    std::cout << error.what() << '\n';
  }
  while (dup(STDOUT_FILENO) >= 0) {
  }
  std::cout << "up=" << node.info().up << '\n';
  exchange_message(endpoints.at(0));
}

// It needs two free huge pages of 2 MiB, and no more than the number given.
void huge_pages(const std::string& link, int free_pages) {
  constexpr std::size_t kPage = 2 * kMiB;
  Node node = Node::open({.link = link});
  Endpoint endpoint = node.endpoint();
  const auto own_pool = [](std::size_t size, int& file) {
    file = memfd_create("pool", MFD_HUGETLB | MFD_ALLOW_SEALING);
    require(ftruncate(file, static_cast<off_t>(size)) == 0 && fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) == 0,
            "memfd");
    void* const start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
    require(start != MAP_FAILED, "mmap");
    return Bytes(static_cast<std::byte*>(start), size);
  };
  int file = -1;
  const Bytes pool = own_pool(kPage, file);
  const SharedBuffer shared = node.share(pool, file);
  {
    const SharedBuffer allocated = node.allocate_huge(kPage);
    std::ranges::copy(pattern(kPage), allocated.bytes().begin());
    exchange_message(endpoint, allocated.bytes(), pool);
  }
  try {
    node.allocate_huge((free_pages + 1) * kPage);
  } catch (const Error& error) {
    std::cout << "refusal=" << error.what() << '\n';
  }

  // The pool's page goes, and then there is no other for the daemon to find in its place.
  require(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, kPage) == 0, "fallocate");
  own_pool(free_pages * kPage, file);
  const Data data = pattern(1000);
  require(endpoint.receive(pool) && endpoint.send(Peer(endpoint.address()), data), "post");
  std::cout << "without_its_page=" << name(next(endpoint).status) << '\n';
}

}  // namespace

ProbeCommands limit_commands() {
  return {{"flood", flood},
          {"long-read", long_read},
          {"stopped-owner", stopped_owner},
          {"stopped-daemon", stopped_daemon},
          {"eight-endpoints", eight_endpoints},
          {"crowd", crowd},
          {"default-nodes", default_nodes},
          {"use-up-descriptors", use_up_descriptors},
          {"huge-pages", huge_pages}};
}

}  // namespace tagwire
