// The name and the description of each status.
#include <tagwire/tagwire.h>

namespace {

struct Words {
  const char* name;
  const char* description;
};

Words words_for(tw_status status) {
  switch (status) {
    case TW_OK: return {"ok", "success"};
    case TW_TRY_AGAIN: return {"try_again", "a queue is full; poll for completions and try again"};
    case TW_INVALID_ARGUMENT:
      return {"invalid_argument", "an argument is not valid; check the peer, tag, access and buffer list"};
    case TW_NOT_SUPPORTED:
      return {"not_supported",
              "the peer or the memory cannot give that level or operation; use a mapped file for "
              "`persistent`, or upgrade the peer"};
    case TW_CLOSED: return {"closed", "the endpoint is closed; open another"};
    case TW_CANCELLED: return {"cancelled", "the operation was cancelled on this side"};
    case TW_TRUNCATED: return {"truncated", "the message is longer than the buffer; post a larger one"};
    case TW_NO_TARGET:
      return {"no_target",
              "no target or region with that tag or key is open to this peer; expose one for each operation"};
    case TW_ACCESS_DENIED:
      return {"access_denied", "the target does not allow that access; expose it with the right one"};
    case TW_OUT_OF_BOUNDS:
      return {"out_of_bounds", "the range lies outside the target; check the offset and length"};
    case TW_OVERLOADED:
      return {"overloaded",
              "an endpoint reached a limit on peers or waiting work; retry, or raise its limits"};
    case TW_REVOKED: return {"revoked", "the target's owner revoked it"};
    case TW_EXPIRED: return {"expired", "the timeout passed; give a longer one, or check the peer"};
    case TW_DECLINED: return {"declined", "the peer declined it"};
    case TW_ABORTED: return {"aborted", "the peer cancelled its half of the operation"};
    case TW_FLUSH_FAILED:
      return {"flush_failed",
              "the destination could not make the data durable; check its disk, and map the file again"};
    case TW_UNREACHABLE:
      return {"unreachable",
              "nothing answered; check the address, the port and the link, and that the peer runs"};
    case TW_WRONG_KEY:
      return {"wrong_key", "the peer has a different cluster key; give both nodes the same key file"};
    case TW_WRONG_SECURITY:
      return {"wrong_security", "only one side has security set to none; give both nodes the same setting"};
    case TW_NOT_ALLOWED:
      return {"not_allowed",
              "one side's allow-list lacks the other's public key, or binds it or its address otherwise; "
              "mend it there"};
    case TW_INCOMPATIBLE:
      return {"incompatible", "the peer speaks another protocol version; upgrade the older node"};
    case TW_PEER_LOST:
      return {"peer_lost",
              "the peer connected, but data stopped getting through; check that it runs, and the path's MTU"};
    case TW_PEER_RESTARTED:
      return {"peer_restarted", "the peer restarted; start again with a new operation to its address"};
    case TW_PEER_CLOSED: return {"peer_closed", "the peer closed its endpoint"};
    case TW_WRONG_PEER:
      return {"wrong_peer",
              "the host at that address has another node key than the address names; check who has the "
              "address, and the key"};
    case TW_DAEMON_LOST: return {"daemon_lost", "tagwired has stopped; start it, and attach again"};
    case TW_DAEMON_STOPPING:
      return {"daemon_stopping", "tagwired is stopping; finish, and wait for it to be back"};
    case TW_PROTOCOL_ERROR:
      return {"protocol_error", "one side broke the protocol; report it, with both nodes' versions"};
    case TW_BAD_CONFIGURATION:
      return {"bad_configuration", "an option, address or key file is wrong; tw_last_error says which"};
    case TW_SYSTEM_ERROR: return {"system_error", "the machine lacks something; tw_last_error says what"};
    case TW_NOT_FOUND: return {"not_found", "there is no such message, session or running operation"};
    case TW_INTERRUPTED: return {"interrupted", "a signal or tw_interrupt has ended the wait"};
    default: return {"unknown", "an unknown status"};
  }
}

}  // namespace

const char* tw_status_name(tw_status status) { return words_for(status).name; }
const char* tw_status_text(tw_status status) { return words_for(status).description; }
