// How calls and operations end.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#define TAGWIRE_API __attribute__((visibility("default")))

namespace tagwire {

// Later releases may add values, so treat one that you don't know as a failure.
enum class Status : std::uint8_t {
  ok,

  // A call was not accepted, and no completion follows.
  try_again,  // a queue is full: poll, then repeat the call
  invalid_argument,
  not_supported,
  closed,

  // This side ended the operation.
  cancelled,
  truncated,  // the message was longer than the receive buffer, which holds its start

  // The target's side refused the operation, and no byte moved.
  no_target,  // none has that tag or key, it is used up, or it belongs to another peer
  access_denied,
  out_of_bounds,
  overloaded,

  // A target or message ended early. Both sides can see these.
  revoked,
  expired,
  declined,  // the peer called `finish` without success, or `discard`
  aborted,   // the peer cancelled its half

  // The data is visible, but its medium failed to make it persistent.
  flush_failed,

  // There is no session with the peer.
  unreachable,
  wrong_key,
  wrong_security,
  not_allowed,
  incompatible,
  peer_lost,
  peer_restarted,
  peer_closed,
  protocol_error,

  // The daemon has stopped or died. Open another node.
  daemon_lost,
};

// The enumerator's name, such as "no_target".
TAGWIRE_API std::string_view name(Status status);

// One line for a person: the cause and, where there is one, the cure.
TAGWIRE_API std::string_view describe(Status status);

// Thrown by set-up calls only. `what()` is one line with the thing, the cause and the cure.
class TAGWIRE_API Error : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t {
    configuration,  // an option, address or key file is wrong as written
    system,         // the machine lacks something, such as an interface or a privilege
  };

  Error(Kind kind, const std::string& message);
  [[nodiscard]] Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

}  // namespace tagwire
