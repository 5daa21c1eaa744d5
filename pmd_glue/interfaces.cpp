#include "pmd_glue/interfaces.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include <fstream>
#include <memory>
#include <sstream>

#include "pmd_glue/unique_fd.hpp"

namespace tagwire::pmd_glue {

std::vector<InterfaceAddress> interface_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<InterfaceAddress> addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    addresses.push_back({entry->ifa_name,
                         ntohl(reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr.s_addr),
                         (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP});
  }
  return addresses;
}

std::vector<Route> interface_routes(const std::string& name) {
  std::ifstream table("/proc/thread-self/net/route");
  std::vector<Route> routes;
  for (std::string line; std::getline(table, line);) {
    std::istringstream fields(line);
    std::string interface;
    std::string unused;
    Route route;
    fields >> interface >> std::hex >> route.network >> route.gateway >> unused >> unused >> unused >>
        unused >> route.mask;
    if (fields && interface == name)
      routes.push_back({ntohl(route.network), ntohl(route.mask), ntohl(route.gateway)});
  }
  return routes;
}

std::uint32_t interface_mtu(const std::string& name) {
  const UniqueFd probe(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  return ioctl(probe.get(), SIOCGIFMTU, &request) == 0 ? static_cast<std::uint32_t>(request.ifr_mtu) : 0;
}

}  // namespace tagwire::pmd_glue
