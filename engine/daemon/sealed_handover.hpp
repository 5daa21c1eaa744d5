// The form in which a client holds its endpoint's records from one daemon to the next.
#pragma once

#include "engine/crypto/gcm.hpp"
#include "engine/pollers/served_endpoint.hpp"

namespace tagwire::daemon {

// The records are encrypted and authenticated, so the next daemon can trust them. The key comes from a file
// beside the socket, which every daemon on that socket reads.
class HandoverSeal {
 public:
  // How many descriptors a handover has. `close` gives their order.
  static constexpr std::size_t kDescriptors = 5;

  // It makes the file if there is none. All three throw `Error`.
  explicit HandoverSeal(const std::string& socket);
  [[nodiscard]] std::vector<pmd_glue::UniqueFd> close(pollers::Inheritance inheritance) const;
  // It spoils the file, and makes copies of the descriptors once it knows that closing them cannot block.
  [[nodiscard]] pollers::Inheritance open(std::span<const pmd_glue::UniqueFd> descriptors) const;

  // For a daemon that has been given none.
  [[nodiscard]] const crypto::Secret& node_key() const { return node_key_; }

 private:
  crypto::Secret node_key_;
  crypto::Secret sealing_key_;
};

}  // namespace tagwire::daemon
