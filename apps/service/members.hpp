// The endpoints behind a server's address, for one thread that serves them all.
#pragma once

#include <vector>

#include <tagwire/tagwire.hpp>

namespace tagwire::service {

class Members {
 public:
  static constexpr std::size_t kMost = 64;

  // The one that the peer of a completion has come to.
  Endpoint& of(const Peer& client) { return all[client.identity() % all.size()]; }

  // Each comes first in turn, so a busy one cannot keep the others waiting.
  std::size_t poll(std::span<Completion> out) {
    std::size_t count = 0;
    ++first_;
    for (std::size_t index = 0; index < all.size() && count < out.size(); ++index)
      count += all[(first_ + index) % all.size()].poll(out.subspan(count));
    return count;
  }
  void close() {
    for (Endpoint& each : all) each.close();
  }

  std::vector<Endpoint> all;

 private:
  std::size_t first_ = 0;
};

}  // namespace tagwire::service
