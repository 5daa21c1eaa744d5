// How a call of the C API fails: with a status, and a message for `tw_last_error`.
#pragma once

#include <new>

#include <tagwire/status.hpp>

namespace tagwire::base {

// The status of a call that cannot be taken, and why. It is false for one that can.
struct Refusal {
  const char* reason = nullptr;  // a constant
  Status status = Status::invalid_argument;

  explicit operator bool() const { return reason != nullptr; }
};

// These note the message and return the status. The first takes a constant, or by default the status's text.
[[gnu::cold]] tw_status fail(tw_status status, const char* reason = nullptr);
[[gnu::cold]] tw_status fail(const std::exception& failure);
inline tw_status fail(Refusal refusal) {
  return fail(static_cast<tw_status>(refusal.status), refusal.reason);
}
inline tw_status fail_on_null() {
  return fail(TW_INVALID_ARGUMENT, "a handle or pointer is null; give a real one");
}

// Runs the body of a C call, so that no exception reaches C.
template <class Call>
tw_status guarded(Call call) {
  try {
    return call();
  } catch (const std::exception& failure) {
    return fail(failure);
  }
}

}  // namespace tagwire::base
