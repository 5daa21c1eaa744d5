// The parts of an address as users write it.
#pragma once

#include <optional>
#include <string_view>

#include "engine/base/types.hpp"

namespace tagwire::runtime {

// [KEY@]HOST[:PORT]. An IPv6 host needs brackets only before a port.
struct AddressText {
  // Throws `Error` if the brackets do not pair up.
  explicit AddressText(std::string_view text);

  std::optional<std::string_view> key;
  std::string_view host;
  std::optional<std::string_view> port;
};

}  // namespace tagwire::runtime
