// What the provider says to people: in libfabric's log, and on standard error.
#pragma once

#include <tagwire/tagwire.hpp>

namespace tagwire::fabric {

// To libfabric's log, at level `warn`.
void warn(const char* message);

// Programs reduce an error to "Connection refused", or hang on it. So a failure that only the user can mend
// gets a line on standard error, once for each cause in a process. The second says nothing of other
// completions.
void tell_user(const std::exception& failure) noexcept;
void tell_user(const Completion& done, const Node& node) noexcept;

}  // namespace tagwire::fabric
