// What a server lets each client do.
#pragma once

#include "apps/service/protocol.hpp"

namespace tagwire::service {

struct Rights {
  bool read = true;
  bool add = true;  // to a store, and list it
  bool change = true;

  [[nodiscard]] bool any() const { return read || add || change; }
};

// By default everybody may do everything.
class Guard {
 public:
  virtual ~Guard() = default;

  // Asked for each request, since the answer may change.
  virtual Rights rights_of(const Peer& /*client*/) { return {}; }
  // `wish` completes "it may not".
  virtual void on_refusal(const Peer& /*client*/, std::string_view /*wish*/) {}
  // For the log.
  virtual std::string name_of(const Peer& client) { return client.address().to_string(); }
};

}  // namespace tagwire::service
