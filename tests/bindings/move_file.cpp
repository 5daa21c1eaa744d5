// `move_file PATH` takes one file, and `move_file PATH HOST` offers it there.
#include <fstream>
#include <iostream>
#include <sstream>

#include <tagwire/tagwire.hpp>

namespace {

using namespace tagwire;

Completion outcome(Endpoint& endpoint, const Operation& posted) {
  Completion done{.status = posted.status()};
  if (posted) endpoint.wait({&done, 1}, std::chrono::hours(1));
  if (done.status != Status::ok) throw std::runtime_error(std::string(describe(done.status)));
  return done;
}

}  // namespace

int main(int argc, char** argv) {
  auto endpoint = Node::open().endpoint({.port = argc > 2 ? std::uint16_t{0} : kDefaultPort});
  Tag tag{};
  if (argc > 2) {
    const std::string data = (std::ostringstream() << std::ifstream(argv[1]).rdbuf()).str();
    const Peer peer = endpoint.peer(argv[2]);
    const Target target = endpoint.expose(data, {.peer = peer, .access = Access::read});
    tag = target.tag();
    outcome(endpoint, endpoint.send(peer, Tag{1}, std::span(&tag, 1), {.immediate = data.size()}));
    outcome(endpoint, target);
  } else {
    std::cout << "listening\n" << std::flush;
    const Completion offer = outcome(endpoint, endpoint.receive(Tag{1}, std::span(&tag, 1)));
    std::string data(offer.immediate.value(), '\0');
    outcome(endpoint, endpoint.read(offer.peer, tag, data));
    std::ofstream(argv[1]) << data;
  }
}
