// Resolves names, and converts between socket addresses and the library's.
#include "apps/libfabric/socket_address.hpp"

#include <netdb.h>
#include <rdma/fabric.h>

#include <cstring>

namespace tagwire::fabric {

std::optional<int> family_of_format(std::uint32_t format) {
  if (format == FI_FORMAT_UNSPEC || format == FI_SOCKADDR) return AF_UNSPEC;
  if (format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6)
    return format == FI_SOCKADDR_IN ? AF_INET : AF_INET6;
  return std::nullopt;
}

std::optional<UdpAddress> resolve(const char* node, const char* service, int family, bool numeric) {
  // As `fi_av_straddr` writes it.
  if (const char* rest = node != nullptr ? std::strstr(node, "://") : nullptr) {
    const std::string text = rest + 3;
    const std::size_t skipped = text.starts_with('[') ? 1 : 0;
    const std::size_t end = text.find(skipped != 0 ? ']' : ':');
    const std::size_t colon = text.find(':', end);
    return resolve(text.substr(skipped, end - skipped).c_str(),
                   colon != std::string::npos ? &text[colon + 1] : service, family, numeric);
  }
  if (family == AF_UNSPEC) {
    const auto v4 = resolve(node, service, AF_INET, numeric);
    return v4 ? v4 : resolve(node, service, AF_INET6, numeric);
  }
  const addrinfo hints{.ai_flags = AI_PASSIVE | (numeric ? AI_NUMERICHOST : 0),
                       .ai_family = family,
                       .ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(node, service != nullptr ? service : "0", &hints, &found) != 0) return std::nullopt;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  return SocketAddress::read(found->ai_addr, found->ai_addrlen);
}

Address to_address(const UdpAddress& address) {
  const SocketAddress written = SocketAddress::of(address);
  tw_address value = 0;
  tw_detail::throw_unless_ok(tw_address_from_socket(&written.any, written.size(), &value));
  return tw_detail::from_c(value);
}

UdpAddress from_address(Address address) {
  sockaddr_storage written{};
  tw_address_to_socket(tw_detail::to_c(address), &written);
  return SocketAddress::read(&written, sizeof written).value_or(UdpAddress{});
}

}  // namespace tagwire::fabric
