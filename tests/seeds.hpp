// Lets the environment choose the seeds of a random test.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

namespace tagwire {

// A number from the environment.
inline std::uint64_t setting(const char* name, std::uint64_t fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoull(value) : fallback;
}

}  // namespace tagwire
