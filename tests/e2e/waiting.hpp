// Test helpers that wait for a completion or a readable descriptor, with a time limit.
#pragma once

#include <poll.h>

#include <tagwire/tagwire.hpp>

namespace tagwire {

using namespace std::chrono_literals;

inline Completion next(Endpoint& endpoint) {
  Completion done;
  if (endpoint.wait({&done, 1}, 60s) == 0) throw std::runtime_error("no completion came");
  return done;
}

inline bool succeeds(Endpoint& endpoint, std::size_t count = 1) {
  bool all = true;
  for (; count > 0; --count) all &= next(endpoint).status == Status::ok;
  return all;
}

inline bool readable(int descriptor, int timeout_ms) {
  pollfd entry{descriptor, POLLIN, 0};
  return poll(&entry, 1, timeout_ms) == 1;
}

}  // namespace tagwire
