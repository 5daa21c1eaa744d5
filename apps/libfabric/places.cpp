// Reads the provider's parameters, and lists the local addresses that an endpoint can use.
#include "apps/libfabric/places.hpp"

#include <unistd.h>

#include <charconv>

#include "apps/libfabric/fid.hpp"
#include "apps/libfabric/notices.hpp"
#include "pmd_glue/default_link.hpp"
#include "pmd_glue/link_names.hpp"
#include "pmd_glue/net/own_addresses.hpp"

namespace tagwire::fabric {
namespace {

using pmd_glue::OwnAddress;

std::string parameter(const char* name) {
  char* value = nullptr;
  return fi_param_get_str(&provider(), name, &value) == 0 && value != nullptr ? value : "";
}

Ip configured_ip() {
  return pmd_glue::Prefix::parse(pmd_glue::split_links(parameter("address")).front())
      .value_or(pmd_glue::Prefix())
      .ip();
}

// Reads a number from 1 to `most`. Throws `Error`.
int number_in(std::string_view text, int most, const std::string& complaint) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || number < 1 || number > most)
    throw Error(Error::Kind::configuration, complaint);
  return number;
}

std::optional<Ip> daemon_ip(const std::string& link) try {
  return from_address({Node::open({.link = link}).info().ip, 0}).ip;
} catch (const Error& error) {
  tell_user(error);
  return std::nullopt;
}

bool suits(const Wishes& wishes, const Place& place) {
  return (wishes.family == AF_UNSPEC || wishes.family == family_of(place.ip)) &&
         (wishes.name == nullptr || wishes.name == place.name) &&
         (!wishes.source || wishes.source == place.ip);
}

// One for each interface and family. `all` has the best first.
std::vector<Place> best_of(std::vector<OwnAddress> all, const Wishes& wishes) {
  std::erase_if(all, [&](const OwnAddress& own) {
    return !suits(wishes, {own.interface, own.ip}) || (own.ip.is_link_local() && !wishes.source);
  });
  std::vector<Place> places;
  for (const OwnAddress& own : all) {
    const auto alike = [&](const Place& each) {
      return each.name == own.interface && each.ip.is_v4() == own.ip.is_v4();
    };
    if (own.reach <= std::max(all.front().reach, OwnAddress::Reach::network) &&
        std::ranges::none_of(places, alike))
      places.push_back({own.interface, own.ip});
  }
  return places;
}

std::vector<Place> places_on(const std::string& link, const Wishes& wishes) {
  const std::string kind = link.substr(0, link.find(':'));
  const std::string argument = link.substr(std::min(kind.size() + 1, link.size()));
  const pmd_glue::KernelNetwork kernel;
  const auto only = [&](const Ip& ip, const std::string& name) {
    const std::vector<OwnAddress> all = own_addresses(kernel);
    const auto own = std::ranges::find(all, ip, &OwnAddress::ip);
    const Place place{own != all.end() ? own->interface : name,
                      ip ? ip : (wishes.source ? wishes.source : Ip::v4(0))};
    return suits(wishes, place) ? std::vector{place} : std::vector<Place>();
  };
  if (kind == "daemon") {
    const auto ip = daemon_ip(link);
    return ip ? only(*ip, "daemon") : std::vector<Place>();
  }
  const Ip configured = configured_ip();
  if (kind == "pci" || kind == "vdev" || kind == "memif") return only(configured, kind);
  if (kind == "af_xdp" || kind == "af_packet") {
    if (configured && kernel.interface(argument).index != 0) return only(configured, argument);
    return best_of(own_addresses(kernel, {.interface = argument}), wishes);
  }
  const auto choice = link == "udp" ? pmd_glue::NetworkChoice{} : pmd_glue::NetworkChoice::parse(argument);
  if (!choice || kind != "udp") {
    tell_user(Error(Error::Kind::configuration,
                    "TAGWIRE_LINK has '" + link + "', which is no link; see tagwire(1)"));
    return {};
  }
  Wishes narrowed = wishes;
  if (!narrowed.source) narrowed.source = configured;
  if (!narrowed.source && wishes.towards && argument.empty() && wishes.name == nullptr)
    narrowed.source = kernel.route_to(wishes.towards).value_or(pmd_glue::KernelRoute{}).source;
  return best_of(own_addresses(kernel, *choice), narrowed);
}

}  // namespace

// A node with several links goes by the address of the first that has a carrier.
std::vector<Place> find_places(const Wishes& wishes) {
  const std::vector<std::string> links = pmd_glue::split_links(pmd_glue::default_link());
  if (links.size() == 1) return places_on(links.front(), wishes);
  const std::vector<OwnAddress> all = own_addresses(pmd_glue::KernelNetwork());
  for (const std::string& link : links) {
    std::vector<Place> places = places_on(link, wishes);
    const auto own = places.empty() ? all.end() : std::ranges::find(all, places.front().ip, &OwnAddress::ip);
    if (!places.empty() && (own == all.end() || own->carrier)) return places;
  }
  return places_on(links.front(), wishes);
}

NodeOptions options_for(const Ip& ip) {
  NodeOptions options{.address = parameter("address"), .gateway = parameter("gateway"), .reattach = true};
  if (options.address.empty() && ip && pmd_glue::split_links(pmd_glue::default_link()).size() == 1)
    options.address = ip.to_string();
  int mtu = 0;
  if (fi_param_get_int(&provider(), "mtu", &mtu) == 0) options.mtu = static_cast<std::uint32_t>(mtu);
  return options;
}

Endpoint open_endpoint(Node& node, std::uint16_t port) {
  using std::chrono::seconds;
  EndpointOptions options{.port = port, .peer_timeout = std::chrono::hours(1), .dead_timeout = seconds(10)};
  if (const std::string text = parameter("peer_timeout"); !text.empty())
    options.peer_timeout =
        seconds(number_in(text, 86400, "FI_TAGWIRE_PEER_TIMEOUT is '" + text + "'; give 1 to 86400 seconds"));
  const std::string range = parameter("ports");
  if (port != 0 || range.empty()) return node.endpoint(options);

  const std::string complaint = "FI_TAGWIRE_PORTS is '" + range + "'; write it as 20000-20099";
  const std::size_t dash = range.find('-');
  const int last = number_in(range.substr(dash + 1), 0xffff, complaint);
  const int first = number_in(range.substr(0, dash), last, complaint);
  // The ranks of a host start at different places, so that few have to try twice.
  for (int tried = 0, count = last - first + 1;; ++tried) {
    options.port = static_cast<std::uint16_t>(first + ((getpid() + tried) % count));
    try {
      return node.endpoint(options);
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::configuration) throw;
      if (tried + 1 < count) continue;
      tell_user(Error(error.kind(), "no port of FI_TAGWIRE_PORTS can be had; widen it"));
      throw;
    }
  }
}

void define_parameters() {
  fi_param_define(&provider(), "peer_timeout", FI_PARAM_STRING,
                  "Seconds that a stopped peer may be silent (default: 3600). A dead one gets 10 at most.");
  fi_param_define(&provider(), "ports", FI_PARAM_STRING,
                  "FIRST-LAST: the UDP ports for endpoints (default: any)");
  fi_param_define(&provider(), "address", FI_PARAM_STRING,
                  "IP[/PREFIX] of this node on the link that TAGWIRE_LINK names (default: the link's own)");
  fi_param_define(&provider(), "gateway", FI_PARAM_STRING, "On a DPDK link, the router for other networks");
  fi_param_define(&provider(), "mtu", FI_PARAM_INT, "576 to 9000 (default: the link's own)");
}

}  // namespace tagwire::fabric
