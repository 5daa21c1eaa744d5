// Translates Tagwire's statuses and errors to libfabric's error numbers and texts.
#include "apps/libfabric/fid.hpp"

#include <cstdio>

#include "apps/libfabric/notices.hpp"

namespace tagwire::fabric {

int errno_of(const std::exception& failure) noexcept {
  if (dynamic_cast<const std::bad_alloc*>(&failure) != nullptr) return FI_ENOMEM;
  const auto* error = dynamic_cast<const Error*>(&failure);
  // The program can act on such a number, as by trying another port.
  if (error != nullptr && error->number() != 0) {
    warn(failure.what());
    return error->number();
  }
  tell_user(failure);
  return error != nullptr && error->kind() == Error::Kind::configuration ? FI_EINVAL : FI_EIO;
}

int errno_of(Status status) {
  switch (status) {
    case Status::ok: return 0;
    case Status::try_again: return FI_EAGAIN;
    case Status::invalid_argument: return FI_EINVAL;
    case Status::not_supported: return FI_EOPNOTSUPP;
    case Status::closed: return FI_EOPBADSTATE;
    case Status::cancelled:
    case Status::revoked: return FI_ECANCELED;
    case Status::truncated: return FI_ETRUNC;
    case Status::no_target: return FI_ENOKEY;
    case Status::access_denied:
    case Status::out_of_bounds: return FI_EACCES;
    case Status::overloaded: return FI_ENOMEM;
    case Status::expired: return FI_ETIMEDOUT;
    case Status::declined:
    case Status::flush_failed: return FI_EREMOTEIO;
    case Status::aborted: return FI_ECONNABORTED;
    case Status::unreachable: return FI_EHOSTUNREACH;
    case Status::wrong_key:
    case Status::wrong_security:
    case Status::wrong_peer:
    case Status::not_allowed:
    case Status::incompatible: return FI_ECONNREFUSED;
    case Status::peer_lost:
    case Status::peer_restarted:
    case Status::peer_closed: return FI_ECONNRESET;
    case Status::daemon_lost: return FI_ENETDOWN;
    default: return FI_EIO;
  }
}

const char* explain(int status, char* buffer, std::size_t size) {
  // Each is a whole string literal.
  const char* const text =
      describe(static_cast<Status>(status)).data();  // NOLINT(bugprone-suspicious-stringview-data-usage)
  if (buffer == nullptr || size == 0) return text;
  std::snprintf(buffer, size, "%s", text);
  return buffer;
}

}  // namespace tagwire::fabric
