// The server side of `tagwire demo`: it keeps one object in memory, and reads and writes the client's
// targets.
#include <vector>

#include "apps/tool/demo/demo.hpp"

namespace tagwire::tool::demo {

void serve(Node& node, Endpoint& endpoint) {
  Endpoint stranger = node.endpoint();
  std::vector<std::byte> object;
  Request request;
  for (;;) {
    must(endpoint.receive(kRequest, one(request)));
    const Peer client = succeed(endpoint).peer;
    if (request.verb == Verb::reserve) object.resize(request.length);
    const auto data = std::span(object).first(std::min(object.size(), request.length));

    if (request.verb == Verb::put || request.verb == Verb::get) {
      must(request.verb == Verb::put ? endpoint.read(client, request.target, data)
                                     : endpoint.write(client, request.target, data));
      if (next_completion(endpoint).status != Status::ok) return;
      continue;
    }
    if (request.verb == Verb::attempt || request.verb == Verb::intrude) {
      Endpoint& reader = request.verb == Verb::attempt ? endpoint : stranger;
      must(reader.read(Peer(client.address()), request.target, data));
      request.status = static_cast<std::uint64_t>(next_completion(reader).status);
    }
    must(endpoint.send(client, kReply, one(request), {.level = Level::reusable}));
    succeed(endpoint);
  }
}

}  // namespace tagwire::tool::demo
