// How calls and operations end.
#pragma once

#include <tagwire/tagwire.h>

#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <string_view>

#define TAGWIRE_API TW_API

namespace tagwire::inline tw_v2 {

// tagwire.h explains each. Later releases may add values, so treat one that you don't know as a failure.
enum class Status : std::uint8_t {
  ok = TW_OK,
  try_again = TW_TRY_AGAIN,
  invalid_argument = TW_INVALID_ARGUMENT,
  not_supported = TW_NOT_SUPPORTED,
  closed = TW_CLOSED,
  cancelled = TW_CANCELLED,
  truncated = TW_TRUNCATED,
  no_target = TW_NO_TARGET,
  access_denied = TW_ACCESS_DENIED,
  out_of_bounds = TW_OUT_OF_BOUNDS,
  overloaded = TW_OVERLOADED,
  revoked = TW_REVOKED,
  expired = TW_EXPIRED,
  declined = TW_DECLINED,
  aborted = TW_ABORTED,
  flush_failed = TW_FLUSH_FAILED,
  unreachable = TW_UNREACHABLE,
  wrong_key = TW_WRONG_KEY,
  wrong_security = TW_WRONG_SECURITY,
  not_allowed = TW_NOT_ALLOWED,
  incompatible = TW_INCOMPATIBLE,
  peer_lost = TW_PEER_LOST,
  peer_restarted = TW_PEER_RESTARTED,
  peer_closed = TW_PEER_CLOSED,
  protocol_error = TW_PROTOCOL_ERROR,
  daemon_lost = TW_DAEMON_LOST,
  daemon_stopping = TW_DAEMON_STOPPING,
  wrong_peer = TW_WRONG_PEER,
};

// The enumerator's name, such as "no_target".
inline std::string_view name(Status status) { return tw_status_name(static_cast<tw_status>(status)); }

// One line for a person: the cause and, where there is one, the cure.
inline std::string_view describe(Status status) { return tw_status_text(static_cast<tw_status>(status)); }

// Thrown by set-up calls only. `what()` is one line with the thing, the cause and the cure.
class TAGWIRE_API Error : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t {
    configuration,  // an option, address or key file is wrong as written
    system,         // the machine lacks something, such as an interface or a privilege
  };

  [[gnu::cold, gnu::noinline]] Error(Kind kind, const std::string& message, int number = 0)
      : std::runtime_error(printable(message)), kind_(kind), number_(number) {}
  [[nodiscard]] Kind kind() const { return kind_; }
  // The errno behind it, or 0 if none is known.
  [[nodiscard]] int number() const { return number_; }

 private:
  static std::string printable(const std::string& text) {
    std::string result(tw_printable(text.data(), text.size(), nullptr, 0), '\0');
    tw_printable(text.data(), text.size(), result.data(), result.size() + 1);
    return result;
  }

  Kind kind_;
  int number_;
};

namespace tw_detail {

// A program that is built without exceptions ends, as it would for an exception that nobody catches.
inline void throw_unless_ok(tw_status status) {
  if (status == TW_OK) return;
#ifdef __cpp_exceptions
  throw Error(status == TW_SYSTEM_ERROR ? Error::Kind::system : Error::Kind::configuration, tw_last_error(),
              tw_last_errno());
#else
  static_cast<void>(std::fprintf(stderr, "%s\n", tw_last_error()));
  std::terminate();
#endif
}

}  // namespace tw_detail

}  // namespace tagwire::inline tw_v2
