// Socket addresses, as programs give them and get them.
#pragma once

#include <tagwire/tagwire.hpp>

#include "pmd_glue/ip/ip.hpp"

namespace tagwire::fabric {

using pmd_glue::Ip;
using pmd_glue::SocketAddress;
using pmd_glue::UdpAddress;

// AF_INET, AF_INET6, or AF_UNSPEC for a format that allows both. Nothing for any other.
std::optional<int> family_of_format(std::uint32_t format);
inline int family_of(const Ip& ip) { return ip.is_v4() ? AF_INET : AF_INET6; }

// Either text may be null, which leaves that part 0. With AF_UNSPEC it prefers IPv4.
std::optional<UdpAddress> resolve(const char* node, const char* service, int family, bool numeric);

// These two go through the library's address table. The first throws `Error` if that is full.
Address to_address(const UdpAddress& address);
UdpAddress from_address(Address address);

}  // namespace tagwire::fabric
