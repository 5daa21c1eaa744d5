// Logs warnings, and translates Tagwire's statuses to libfabric's error numbers and texts.
#include "apps/libfabric/fid.hpp"

#include <rdma/providers/fi_log.h>

#include <cstdio>

namespace tagwire::fabric {

void warn(const char* message) {
  if (fi_log_enabled(&provider(), FI_LOG_WARN, FI_LOG_CORE) != 0)
    fi_log(&provider(), FI_LOG_WARN, FI_LOG_CORE, "tagwire", 0, "%s\n", message);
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
