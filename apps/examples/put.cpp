// A storage put with no registration and no reply. Run `put server` and `put client` in one folder.
#include <iostream>
#include <vector>

#include <tagwire/tagwire.hpp>

using namespace std::chrono_literals;
using namespace tagwire;

constexpr Tag kPut{1};
struct Request {
  Tag target;
  std::uint64_t size;
};

void check(Status status) {
  if (status != Status::ok) throw std::runtime_error(std::string(describe(status)));
}

Completion next(Endpoint& endpoint) {
  Completion done;
  if (endpoint.wait({&done, 1}, 30s) == 0) throw std::runtime_error("nothing happened for 30 s");
  check(done.status);
  return done;
}

void server() {
  auto node = Node::open({.link = "memif:put.sock", .address = "127.0.0.1"});
  auto endpoint = node.endpoint({.port = kDefaultPort});
  Request request{};
  check(endpoint.receive(kPut, std::span(&request, 1)).status());
  const Peer sender = next(endpoint).peer;

  // One operation moves the data and tells the client.
  std::string data(request.size, '\0');
  check(endpoint.read(sender, request.target, data).status());
  next(endpoint);
  std::cout << "server got: " << data << '\n';
}

void client() {
  auto node = Node::open({.link = "memif:put.sock", .address = "127.0.0.2"});
  auto endpoint = node.endpoint();
  const Peer store = endpoint.peer("127.0.0.1");

  // Open the buffer to this server for one read, and name it in the request.
  const std::string data = "hello, tagged RMA";
  const Target target = endpoint.expose(data, {.peer = store, .access = Access::read, .timeout = 10s});
  check(target.status());
  const Request request{target.tag(), data.size()};
  check(endpoint.send(store, kPut, std::span(&request, 1)).status());
  next(endpoint);  // the send and the target complete in either order
  next(endpoint);
  std::cout << "client: the server has it\n";
}

int main(int argc, char** argv) try {
  (argc > 1 && std::string_view(argv[1]) == "server" ? server : client)();
} catch (const std::exception& error) {
  std::cerr << "put: " << error.what() << '\n';
  return 1;
}
