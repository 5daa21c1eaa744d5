// The `udp` link: kernel sockets, which need no privilege.
#pragma once

#include "pmd_glue/socket/socket_home.hpp"

namespace tagwire::pmd_glue {

// With `local_only`, its sockets hear only the programs of this host. Throws `LinkError`.
std::unique_ptr<Link> make_socket_link(std::shared_ptr<const SocketHome> home, std::uint8_t dscp,
                                       bool local_only = false);

}  // namespace tagwire::pmd_glue
