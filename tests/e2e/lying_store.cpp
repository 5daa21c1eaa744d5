// A store's server that says what a test wants: `lying_store PORT VERSION FILE...` answers each get or
// listing with the next file's bytes, until it is stopped.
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
  for (int next_file = 3;;) {
    const Peer client = await(endpoint.receive(store::kRequestTag, buffer)).peer;
    store::Request request;
    std::memcpy(&request, buffer.data(), sizeof request);
    if (request.verb == store::Verb::hello) {
      const store::Fault old{std::stoi(argv[2]) == 1 ? store::Problem::bad_request : store::Problem::none};
      await(endpoint.finish(client, request.target, old.code()));
    } else if (request.verb == store::Verb::put) {
      await(endpoint.read(client, request.target, std::span(buffer).first(request.length)));
    } else if (request.verb != store::Verb::abandon) {
      std::ostringstream file;
      if (next_file < argc) file << std::ifstream(argv[next_file++]).rdbuf();
      const std::string answer = file.str();
      await(endpoint.write(client, request.target, answer, {.immediate = 0}));
    }
  }
}
