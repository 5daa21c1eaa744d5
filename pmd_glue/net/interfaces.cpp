// Asks the kernel for its interfaces' addresses, routes, neighbours, flags and MTUs.
#include "pmd_glue/net/interfaces.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <memory>
#include <sstream>

#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::pmd_glue {

namespace {

bool ask_kernel(unsigned long question, void* answer, int through = -1) {
  const UniqueFd own(through < 0 ? socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1);
  return ioctl(through < 0 ? own.get() : through, question, answer) == 0;
}

ifreq ask_about(const std::string& interface, unsigned long question, int through = -1) {
  ifreq request{};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  return interface.size() < IFNAMSIZ && ask_kernel(question, &request, through) ? request : ifreq{};
}

}  // namespace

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

std::string interface_towards(std::uint32_t ip) {
  std::string best;
  std::uint32_t longest = 0;
  for (const InterfaceAddress& own : interface_addresses()) {
    if (own.ip == ip || (ip >> 24 == IN_LOOPBACKNET && own.ip >> 24 == IN_LOOPBACKNET)) return "lo";
    for (const Route& route : interface_routes(own.interface)) {
      if ((ip & route.mask) != route.network || (!best.empty() && route.mask <= longest)) continue;
      best = own.interface;
      longest = route.mask;
    }
  }
  return best;
}

Neighbour kernel_neighbour(std::uint32_t ip) {
  const std::string interface = interface_towards(ip);
  if (interface.empty() || (interface_flags(interface) & (IFF_LOOPBACK | IFF_NOARP)) != 0) return {};
  Neighbour neighbour{.next_hop = Routes(interface_routes(interface)).next_hop(ip)};
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = 0, .sin_addr = {htonl(neighbour.next_hop)}, .sin_zero = {}};
  arpreq entry{};
  std::memcpy(&entry.arp_pa, &address, sizeof address);
  interface.copy(entry.arp_dev, sizeof entry.arp_dev - 1);
  if (ask_kernel(SIOCGARP, &entry) && (entry.arp_flags & ATF_COM) != 0)
    std::memcpy(neighbour.mac.emplace().data(), entry.arp_ha.sa_data, sizeof(Mac));
  return neighbour;
}

bool is_local(std::uint32_t ip) {
  const UniqueFd fd(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(ip)}};
  return bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

int interface_flags(const std::string& name, int through) {
  return ask_about(name, SIOCGIFFLAGS, through).ifr_flags;
}

std::uint32_t interface_mtu(const std::string& name) {
  return static_cast<std::uint32_t>(ask_about(name, SIOCGIFMTU).ifr_mtu);
}

}  // namespace tagwire::pmd_glue
