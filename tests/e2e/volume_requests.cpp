// A volume's client that sends what a test wants: `volume_requests ADDR` reads lines of a request's version,
// verb, flags, length and offset, and its target's length. It prints the problem that each gets.
#include <iostream>
#include <vector>

#include "apps/volume/protocol.hpp"

using namespace tagwire;

int main(int /*argc*/, char** argv) {
  Node node = Node::open({.link = "udp"});
  Endpoint endpoint = node.endpoint();
  const Peer server = endpoint.peer(argv[1]);
  volume::Request request{.ticket = 1};
  volume::Description description;
  unsigned verb = 0;
  unsigned flags = 0;
  std::size_t room = 0;
  while (std::cin >> request.version >> verb >> flags >> request.length >> request.offset >> room) {
    std::vector buffer(room, std::byte{'x'});
    const Target target = endpoint.expose(
        buffer,
        {.peer = server, .access = Access::read_write | Access::finish, .timeout = std::chrono::seconds(20)});
    request.verb = static_cast<volume::Verb>(verb);
    request.flags = static_cast<std::uint8_t>(flags | volume::Request::kAnyVolume);
    request.target = target.tag();
    if (request.verb == volume::Verb::attach) request.offset = description.generation;
    if (!endpoint.send(server, service::kVolume.tag, std::span(&request, 1), {.level = Level::reusable}))
      return 1;
    Completion done;
    while (endpoint.wait({&done, 1}, std::chrono::seconds(1)) == 0 || done.kind != Kind::target) {
    }
    if (done.status != Status::ok && done.code == 0) return 1;
    if (greets(request.verb) && done.code == 0) std::memcpy(&description, buffer.data(), sizeof description);
    if (request.verb == volume::Verb::attach) request.ticket = description.epoch;
    std::cout << (done.code & 0xffff) << '\n';
  }
}
