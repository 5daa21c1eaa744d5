// Keeps each thread's last error message.
#include "engine/base/failure.hpp"

#include <array>
#include <cerrno>
#include <cstring>

namespace tagwire::base {
namespace {

// Neither has a destructor, so a call from an exit handler can still fail.
thread_local const char* last_error = "";
thread_local int last_number = 0;
thread_local std::array<char, 4096> composed;

}  // namespace

tw_status fail(tw_status status, const char* reason) {
  last_error = reason != nullptr ? reason : tw_status_text(status);
  last_number = 0;
  return status;
}

tw_status fail(const std::exception& failure) {
  if (dynamic_cast<const std::bad_alloc*>(&failure) != nullptr) {
    last_error = "out of memory or address space; raise the limits, or free some";
    last_number = ENOMEM;
    return TW_SYSTEM_ERROR;
  }
  tw_printable(failure.what(), std::strlen(failure.what()), composed.data(), composed.size());
  const auto* error = dynamic_cast<const Error*>(&failure);
  last_error = composed.data();
  last_number = error != nullptr ? error->number() : 0;
  return error != nullptr && error->kind() == Error::Kind::configuration ? TW_BAD_CONFIGURATION
                                                                         : TW_SYSTEM_ERROR;
}

}  // namespace tagwire::base

const char* tw_last_error() { return tagwire::base::last_error; }
int tw_last_errno() { return tagwire::base::last_number; }
