// Sends the one request of `volume list`.
#include "apps/volume/client/list.hpp"

#include "apps/service/caller.hpp"

namespace tagwire::volume {

std::vector<Listing> list_volumes(Node& node, Address server) {
  std::vector<Listing> all(kMaxVolumes);
  service::Caller caller(service::kVolume, server, 1, {});
  Endpoint endpoint = node.endpoint();
  static_cast<void>(caller.should_greet(service::Clock::now()));
  caller.call(endpoint, 0, Request{.verb = Verb::list}, all, Access::write);
  std::optional<service::Caller::Answer> answer;
  for (Completion done; caller.open() > 0;) {
    if (endpoint.wait({&done, 1}, std::chrono::seconds(1)) > 0) answer = caller.take(done);
  }
  if (!answer || !answer->given || answer->code != 0)
    throw Error(
        Error::Kind::system,
        fmt::format("volume {}: {}", server.to_string(),
                    answer && answer->given ? explain(Fault::from_code(answer->code)) : caller.trouble()));
  all.resize(answer->length / sizeof(Listing));
  return all;
}

}  // namespace tagwire::volume
