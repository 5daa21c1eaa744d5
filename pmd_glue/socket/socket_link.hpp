// Creates the `udp` link, which uses one kernel socket for each port.
#pragma once

#include "pmd_glue/link.hpp"

namespace tagwire::pmd_glue {

// With `ip` 0 it listens on every address, and with `mtu` 0 it takes the interface's.
std::unique_ptr<Link> make_socket_link(std::uint32_t ip, std::uint32_t mtu, std::uint8_t dscp);

}  // namespace tagwire::pmd_glue
