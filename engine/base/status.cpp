#include <tagwire/status.hpp>

#include "engine/base/text.hpp"

namespace tagwire {
namespace {

struct Words {
  std::string_view name;
  std::string_view description;
};

Words words_for(Status status) {
  switch (status) {
    case Status::ok: return {"ok", "success"};
    case Status::try_again: return {"try_again", "a queue is full; poll for completions and try again"};
    case Status::invalid_argument:
      return {"invalid_argument", "an argument is not valid; check the peer, tag, access and buffer list"};
    case Status::not_supported:
      return {"not_supported",
              "the peer or the memory cannot give that level or operation; use a mapped file for "
              "`persistent`, or upgrade the peer"};
    case Status::closed: return {"closed", "the endpoint is closed; open another"};
    case Status::cancelled: return {"cancelled", "the operation was cancelled on this side"};
    case Status::truncated: return {"truncated", "the message is longer than the buffer; post a larger one"};
    case Status::no_target:
      return {"no_target",
              "no target or region with that tag or key is open to this peer; expose one for each operation"};
    case Status::access_denied:
      return {"access_denied", "the target does not allow that access; expose it with the right one"};
    case Status::out_of_bounds:
      return {"out_of_bounds", "the range lies outside the target; check the offset and length"};
    case Status::overloaded:
      return {"overloaded",
              "an endpoint reached a limit on peers or waiting work; retry, or raise its limits"};
    case Status::revoked: return {"revoked", "the target's owner revoked it"};
    case Status::expired: return {"expired", "the target's timeout passed; give it a longer one"};
    case Status::declined: return {"declined", "the peer declined it"};
    case Status::aborted: return {"aborted", "the peer cancelled its half of the operation"};
    case Status::flush_failed:
      return {"flush_failed",
              "the destination could not make the data durable; check its disk, and map the file again"};
    case Status::unreachable:
      return {"unreachable",
              "nothing answered; check the address, the port and the link, and that the peer runs"};
    case Status::wrong_key:
      return {"wrong_key", "the peer has a different cluster key; give both nodes the same key file"};
    case Status::wrong_security:
      return {"wrong_security", "only one side has security set to none; give both nodes the same setting"};
    case Status::not_allowed:
      return {"not_allowed", "one side's allow-list lacks the other's public key; add it there"};
    case Status::incompatible:
      return {"incompatible", "the peer speaks another protocol version; upgrade the older node"};
    case Status::peer_lost:
      return {"peer_lost",
              "the peer connected, but data stopped getting through; check that it runs, and the path's MTU"};
    case Status::peer_restarted:
      return {"peer_restarted", "the peer restarted; start again with a new operation to its address"};
    case Status::peer_closed: return {"peer_closed", "the peer closed its endpoint"};
    case Status::daemon_lost: return {"daemon_lost", "tagwired has stopped; start it, and attach again"};
    case Status::protocol_error:
      return {"protocol_error", "one side broke the protocol; report it, with both nodes' versions"};
  }
  return {"unknown", "an unknown status"};
}

}  // namespace

std::string_view name(Status status) { return words_for(status).name; }
std::string_view describe(Status status) { return words_for(status).description; }

Error::Error(Kind kind, const std::string& message)
    : std::runtime_error(base::printable(message)), kind_(kind) {}

}  // namespace tagwire
