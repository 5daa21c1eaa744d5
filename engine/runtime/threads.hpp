// Starts a library thread, or fails in the public API's terms.
#pragma once

#include <tagwire/status.hpp>

#include "pmd_glue/os/quiet_thread.hpp"

namespace tagwire::runtime {

// Throws `Error`.
template <class Run>
std::thread start_quiet_thread(const char* name, const Run& run) {
  std::thread thread = pmd_glue::quiet_thread(name, run);
  if (!thread.joinable()) throw Error(Error::Kind::system, pmd_glue::kNoThread);
  return thread;
}

}  // namespace tagwire::runtime
