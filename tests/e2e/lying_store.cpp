// A store's server that says what a test wants: `lying_store PORT FILE...` answers each request for a chunk
// with the next file's bytes, until it is stopped.
#include <fstream>
#include <iostream>
#include <sstream>

#include "apps/store/protocol.hpp"

using namespace tagwire;

int main(int argc, char** argv) {
  Node node = Node::open({.link = "udp", .address = "127.0.0.1"});
  Endpoint endpoint = node.endpoint({.port = static_cast<std::uint16_t>(std::stoi(argv[1]))});
  const auto await = [&](const Operation& operation) {
    Completion done;
    while (operation && endpoint.wait({&done, 1}, std::chrono::seconds(1)) == 0) {
    }
    return done;
  };
  std::cout << "listening\n" << std::flush;
  std::string buffer(store::kChunk, '\0');
  for (int next_file = 2;;) {
    store::Request request;
    const Peer client = await(endpoint.receive(service::kStore.tag, std::span(&request, 1))).peer;
    if (request.verb == store::Request::Verb::greet) {
      const store::Greeting greeting{.store = 1, .run = 1};
      await(endpoint.write(client, request.target, std::span(&greeting, 1)));
    } else if (request.verb != store::Request::Verb::receive) {
      await(endpoint.read(client, request.target, std::span(buffer).first(request.length)));
    } else {
      std::ostringstream file;
      if (next_file < argc) file << std::ifstream(argv[next_file++]).rdbuf();
      const std::string answer = file.str();
      await(endpoint.write(client, request.target, answer, {.immediate = 0}));
    }
  }
}
