// An endpoint's own node key and allow-lists, beside those of the node or daemon that runs it.
#pragma once

#include "engine/transport/config.hpp"

namespace tagwire::runtime {

// It keeps the lists as text, in which form a client passes them to the daemon.
struct Identity {
  // Adds what these files hold. A name may be empty. The key takes the place of the one that it has. Throws
  // `Error`.
  void read(const std::string& node_key_file, const std::string& allow_list_file);
  // A peer must be on the node's list too. Throws `Error`.
  [[nodiscard]] transport::Credentials applied_to(transport::Credentials node) const;

  std::optional<crypto::Secret> key;
  std::vector<std::string> lists;
};

}  // namespace tagwire::runtime
