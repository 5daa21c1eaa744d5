// Reads the provider's parameters, resolves addresses, and lists the local ones that an endpoint can use.
#include "apps/libfabric/places.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

#include "apps/libfabric/fid.hpp"

namespace tagwire::fabric {
namespace {

std::string parameter(const char* name) {
  char* value = nullptr;
  return fi_param_get_str(&provider(), name, &value) == 0 && value != nullptr ? value : "";
}

std::string chosen_link() {
  const char* const link = secure_getenv("TAGWIRE_LINK");
  return link != nullptr ? link : "";
}

std::uint32_t configured_ip() {
  const std::string address = parameter("address");
  return resolve(address.substr(0, address.find('/')).c_str(), nullptr, /*numeric=*/true)
      .value_or(Address{})
      .ip;
}

// Those that are up, with loopback last.
std::vector<Place> interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<Place> places;
  std::vector<Place> loopback;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const auto address = read_address(each->ifa_addr, sizeof(sockaddr_in));
    if (address && (each->ifa_flags & IFF_UP) != 0)
      ((each->ifa_flags & IFF_LOOPBACK) != 0 ? loopback : places).push_back({each->ifa_name, address->ip});
  }
  places.insert(places.end(), loopback.begin(), loopback.end());
  return places;
}

// Connecting a datagram socket sends nothing.
std::uint32_t source_towards(std::uint32_t ip) {
  const int trial = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  sockaddr_in address = write_address({ip, kDefaultPort});
  socklen_t size = sizeof address;
  const bool routed = connect(trial, reinterpret_cast<sockaddr*>(&address), size) == 0 &&
                      getsockname(trial, reinterpret_cast<sockaddr*>(&address), &size) == 0;
  close(trial);
  return routed ? ntohl(address.sin_addr.s_addr) : 0;
}

std::optional<std::uint32_t> daemon_ip(const std::string& link) try {
  return Node::open({.link = link.empty() ? "daemon" : link}).info().ip;
} catch (const Error& error) {
  if (!link.empty()) warn(error.what());
  return std::nullopt;
}

}  // namespace

std::optional<Address> read_address(const void* address, std::size_t size) {
  sockaddr_in copy{};
  if (address != nullptr && size >= sizeof copy) std::memcpy(&copy, address, sizeof copy);
  return copy.sin_family == AF_INET
             ? std::optional(Address{ntohl(copy.sin_addr.s_addr), ntohs(copy.sin_port)})
             : std::nullopt;
}

sockaddr_in write_address(Address address) {
  return {.sin_family = AF_INET,
          .sin_port = htons(address.port),
          .sin_addr = {htonl(address.ip)},
          .sin_zero = {}};
}

std::optional<Address> resolve(const char* node, const char* service, bool numeric) {
  // As `fi_av_straddr` writes it.
  if (const char* rest = node != nullptr ? std::strstr(node, "://") : nullptr) {
    const std::string text = rest + 3;
    const std::size_t colon = text.find(':');
    return resolve(text.substr(0, colon).c_str(), colon != std::string::npos ? &text[colon + 1] : service,
                   numeric);
  }
  const addrinfo hints{.ai_flags = AI_PASSIVE | (numeric ? AI_NUMERICHOST : 0),
                       .ai_family = AF_INET,
                       .ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(node, service != nullptr ? service : "0", &hints, &found) != 0) return std::nullopt;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  return read_address(found->ai_addr, found->ai_addrlen);
}

std::vector<Place> find_places(std::uint32_t source, std::uint32_t towards) {
  const std::string link = chosen_link();
  const std::string kind = link.substr(0, link.find(':'));
  std::vector<Place> places = interfaces();
  const auto only = [&](std::uint32_t ip, const std::string& name) {
    if (source != 0 && ip != 0 && source != ip) return std::vector<Place>();
    const auto own = std::ranges::find(places, ip, &Place::ip);
    return std::vector<Place>{{own != places.end() ? own->name : name, ip != 0 ? ip : source}};
  };
  if (link.empty() || kind == "daemon") {
    if (const auto ip = daemon_ip(link)) return only(*ip, "daemon");
    if (!link.empty()) return {};
  }
  const std::uint32_t configured = configured_ip();
  if (kind == "pci" || kind == "vdev" || kind == "memif") return only(configured, kind);
  if (kind == "af_xdp" || kind == "af_packet") {
    const std::string name = link.substr(link.find(':') + 1);
    if (configured != 0 && if_nametoindex(name.c_str()) != 0) return only(configured, name);
    std::erase_if(places, [&](const Place& place) { return place.name != name; });
  } else if (!link.empty() && link != "udp") {
    warn("TAGWIRE_LINK names no link; see tagwire(1)");
    return {};
  } else if (source == 0) {
    source = configured != 0 || towards == 0 ? configured : source_towards(towards);
  }
  std::erase_if(places, [&](const Place& place) { return source != 0 && place.ip != source; });
  return places;
}

NodeOptions options_for(std::uint32_t ip) {
  NodeOptions options{.address = parameter("address"), .gateway = parameter("gateway")};
  if (options.address.empty() && ip != 0) {
    options.address = Address{ip, 0}.to_string();
    options.address.erase(options.address.find(':'));
  }
  int mtu = 0;
  if (fi_param_get_int(&provider(), "mtu", &mtu) == 0) options.mtu = static_cast<std::uint32_t>(mtu);
  return options;
}

void define_parameters() {
  fi_param_define(&provider(), "address", FI_PARAM_STRING,
                  "IP[/PREFIX] of this node on the link that TAGWIRE_LINK names (default: the link's own)");
  fi_param_define(&provider(), "gateway", FI_PARAM_STRING, "On a DPDK link, the router for other networks");
  fi_param_define(&provider(), "mtu", FI_PARAM_INT, "576 to 9000 (default: the link's own)");
}

}  // namespace tagwire::fabric
