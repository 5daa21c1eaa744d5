// Sends netlink requests with libmnl, and picks the fields out of the replies.
#include "pmd_glue/net/kernel_network.hpp"

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/ioctl.h>

// This clashes with <net/if.h> if it comes first.
#include <linux/if_bonding.h>

#include <algorithm>
#include <cstring>
#include <map>

namespace tagwire::pmd_glue {
namespace {

// The attributes of one message, by type.
class Attributes {
 public:
  Attributes(const nlmsghdr& message, std::size_t header) {
    mnl_attr_parse(&message, static_cast<unsigned>(header), keep, this);
  }
  explicit Attributes(const nlattr* nest) {
    if (nest != nullptr) mnl_attr_parse_nested(nest, keep, this);
  }

  [[nodiscard]] const nlattr* find(unsigned type) const { return type < all_.size() ? all_[type] : nullptr; }
  template <class T>
  [[nodiscard]] std::optional<T> get(unsigned type) const {
    if (find(type) == nullptr || mnl_attr_get_payload_len(find(type)) != sizeof(T)) return std::nullopt;
    T value;
    std::memcpy(&value, mnl_attr_get_payload(find(type)), sizeof value);
    return value;
  }
  [[nodiscard]] std::string text(unsigned type) const {
    return find(type) != nullptr ? mnl_attr_get_str(find(type)) : "";
  }
  [[nodiscard]] Ip ip(unsigned type) const {
    const auto number = get<std::uint32_t>(type);
    return number ? Ip::v4(ntohl(*number)) : Ip(get<Ip::Octets>(type).value_or(Ip::Octets{}));
  }

 private:
  static int keep(const nlattr* attribute, void* self) {
    auto& all = static_cast<Attributes*>(self)->all_;
    if (const std::size_t type = mnl_attr_get_type(attribute); type < all.size()) all[type] = attribute;
    return MNL_CB_OK;
  }

  std::array<const nlattr*, 64> all_{};
};

template <class Header>
const Header& header_of(const nlmsghdr& message) {
  return *static_cast<const Header*>(mnl_nlmsg_get_payload(&message));
}

// An IPv4 route may have an IPv6 router, whose address then follows its family.
Ip gateway_of(const Attributes& route) {
  const auto via = route.get<std::array<std::uint8_t, sizeof(sa_family_t) + sizeof(Ip::Octets)>>(RTA_VIA);
  if (!via) return route.ip(RTA_GATEWAY);
  Ip::Octets octets;
  std::ranges::copy(std::span(*via).last(octets.size()), octets.begin());
  return Ip(octets);
}

void put_address(nlmsghdr& message, std::uint16_t type, const Ip& ip) {
  const Ip::Octets octets = ip.with_scope(0).octets();
  const auto bytes = std::span(octets).last(ip.is_v4() ? 4 : 16);
  mnl_attr_put(&message, type, bytes.size(), bytes.data());
}

struct NetlinkRequest {
  NetlinkRequest(std::uint16_t type, std::uint16_t flags, std::size_t header_size)
      : message(*mnl_nlmsg_put_header(room.data())),
        header(mnl_nlmsg_put_extra_header(&message, header_size)) {
    message.nlmsg_type = type;
    message.nlmsg_flags = NLM_F_REQUEST | flags;
  }

  alignas(nlmsghdr) std::array<char, 128> room{};
  nlmsghdr& message;
  void* header;
};

NetlinkSocket open_netlink(unsigned groups, int flags) {
  NetlinkSocket socket(mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | flags), mnl_socket_close);
  if (!socket || mnl_socket_bind(socket.get(), groups, MNL_SOCKET_AUTOPID) != 0)
    throw LinkError(LinkError::Kind::system, "netlink",
                    "cannot open a socket; raise the limit on open files, or allow AF_NETLINK");
  return socket;
}

// Adds what a link's record says of a VLAN, a bond, or a bond's member.
void read_stacking(const Attributes& fields, Interface& interface) {
  const Attributes info(fields.find(IFLA_LINKINFO));
  interface.kind = info.text(IFLA_INFO_KIND);
  if (interface.kind == "vlan") {
    const Attributes vlan(info.find(IFLA_INFO_DATA));
    if (fields.find(IFLA_LINK_NETNSID) == nullptr) interface.parent = fields.get<int>(IFLA_LINK).value_or(0);
    if (vlan.get<std::uint16_t>(IFLA_VLAN_PROTOCOL) == htons(ETH_P_8021Q))
      interface.vlan = vlan.get<std::uint16_t>(IFLA_VLAN_ID).value_or(0);
  } else if (interface.kind == "bond") {
    const auto mode = Attributes(info.find(IFLA_INFO_DATA)).get<std::uint8_t>(IFLA_BOND_MODE);
    interface.plain_bond = mode <= BOND_MODE_XOR || mode == BOND_MODE_8023AD;
  }
  if (info.text(IFLA_INFO_SLAVE_KIND) != "bond") return;
  const Attributes member(info.find(IFLA_INFO_SLAVE_DATA));
  const std::uint8_t link = member.get<std::uint8_t>(IFLA_BOND_SLAVE_MII_STATUS).value_or(BOND_LINK_UP);
  interface.standby =
      member.get<std::uint8_t>(IFLA_BOND_SLAVE_STATE) != BOND_STATE_ACTIVE || link != BOND_LINK_UP;
}

}  // namespace

bool Interface::has(const Ip& ip) const {
  return std::ranges::any_of(addresses,
                             [&](const Address& own) { return own.ip == ip || own.ip.with_scope(0) == ip; });
}

KernelNetwork::KernelNetwork() : socket_(open_netlink(0, 0)) {}

KernelChanges::KernelChanges()
    : socket_(open_netlink(RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR | RTMGRP_IPV4_ROUTE |
                               RTMGRP_IPV6_ROUTE | RTMGRP_IPV4_RULE | (1U << (RTNLGRP_IPV6_RULE - 1)),
                           SOCK_NONBLOCK)) {}

bool KernelChanges::take() {
  // More than the socket holds.
  constexpr int kMost = 4096;
  int count = 0;
  while (count < kMost && (recv(mnl_socket_get_fd(socket_.get()), nullptr, 0, 0) >= 0 || errno == ENOBUFS))
    ++count;
  return count > 0;
}

// A table that changes while it is read is reported as it comes, since the next look will mend that.
void KernelNetwork::ask(nlmsghdr& request, const std::function<void(const nlmsghdr&)>& take) const {
  if (mnl_socket_sendto(socket_.get(), &request, request.nlmsg_len) < 0) return;
  for (;;) {
    auto size =
        static_cast<int>(mnl_socket_recvfrom(socket_.get(), buffer_.data(), std::span(buffer_).size_bytes()));
    if (size < 0 && errno != EINTR) return;
    for (const auto* reply = reinterpret_cast<const nlmsghdr*>(buffer_.data()); mnl_nlmsg_ok(reply, size);
         reply = mnl_nlmsg_next(reply, &size)) {
      if (reply->nlmsg_type < NLMSG_MIN_TYPE) return;
      take(*reply);
    }
  }
}

void KernelNetwork::dump(std::uint16_t type, std::size_t header,
                         const std::function<void(const nlmsghdr&)>& take) const {
  const NetlinkRequest request(type, NLM_F_DUMP, header);
  ask(request.message, take);
}

std::vector<Interface> KernelNetwork::interfaces() const {
  std::map<int, Interface> found;
  dump(RTM_GETLINK, sizeof(ifinfomsg), [&](const nlmsghdr& reply) {
    const auto& link = header_of<ifinfomsg>(reply);
    const Attributes fields(reply, sizeof link);
    found[link.ifi_index] = {.index = link.ifi_index,
                             .master = fields.get<int>(IFLA_MASTER).value_or(0),
                             .name = fields.text(IFLA_IFNAME),
                             .mtu = fields.get<std::uint32_t>(IFLA_MTU).value_or(0),
                             .mac = fields.get<Mac>(IFLA_ADDRESS).value_or(Mac{}),
                             .promiscuous = fields.get<std::uint32_t>(IFLA_PROMISCUITY).value_or(0) > 0,
                             .up = (link.ifi_flags & IFF_UP) != 0,
                             .carrier = (link.ifi_flags & IFF_RUNNING) != 0,
                             .loopback = (link.ifi_flags & IFF_LOOPBACK) != 0,
                             .has_neighbours = (link.ifi_flags & (IFF_LOOPBACK | IFF_NOARP)) == 0};
    read_stacking(fields, found[link.ifi_index]);
  });
  dump(RTM_GETADDR, sizeof(ifaddrmsg), [&](const nlmsghdr& reply) {
    const auto& address = header_of<ifaddrmsg>(reply);
    const Attributes fields(reply, sizeof address);
    const Ip ip = fields.ip(fields.find(IFA_LOCAL) != nullptr ? IFA_LOCAL : IFA_ADDRESS);
    const auto owner = found.find(static_cast<int>(address.ifa_index));
    if (owner == found.end() || !ip) return;
    owner->second.addresses.push_back(
        {.ip = ip.with_scope(address.ifa_index),
         .length = address.ifa_prefixlen,
         .lasting = (address.ifa_flags & (IFA_F_TEMPORARY | IFA_F_DEPRECATED)) == 0,
         .usable = (address.ifa_flags & (IFA_F_TENTATIVE | IFA_F_OPTIMISTIC)) != IFA_F_TENTATIVE});
  });
  std::vector<Interface> all;
  all.reserve(found.size());
  for (auto& [index, interface] : found) all.push_back(std::move(interface));
  return all;
}

Interface KernelNetwork::interface(std::string_view name) const {
  const std::vector<Interface> all = interfaces();
  const auto found = std::ranges::find(all, name, &Interface::name);
  return found != all.end() ? *found : Interface{};
}

std::uint32_t KernelNetwork::mtu_of(const std::string& name) const {
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  return ioctl(mnl_socket_get_fd(socket_.get()), SIOCGIFMTU, &request) == 0 ? request.ifr_mtu : 0;
}

std::vector<Station> KernelNetwork::permanent_neighbours(int interface) const {
  std::vector<Station> all;
  dump(RTM_GETNEIGH, sizeof(ndmsg), [&](const nlmsghdr& reply) {
    const auto& entry = header_of<ndmsg>(reply);
    const Attributes fields(reply, sizeof entry);
    const auto mac = fields.get<Mac>(NDA_LLADDR);
    if (entry.ndm_ifindex == interface && (entry.ndm_state & NUD_PERMANENT) != 0 && mac)
      all.push_back({*mac, fields.ip(NDA_DST)});
  });
  return all;
}

void KernelNetwork::add_permanent_neighbour(int interface, const Station& station) const {
  const NetlinkRequest request(RTM_NEWNEIGH, NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE, sizeof(ndmsg));
  *static_cast<ndmsg*>(request.header) = {
      .ndm_family = static_cast<std::uint8_t>(station.ip.is_v4() ? AF_INET : AF_INET6),
      .ndm_ifindex = interface,
      .ndm_state = NUD_PERMANENT};
  put_address(request.message, NDA_DST, station.ip);
  mnl_attr_put(&request.message, NDA_LLADDR, station.mac.size(), station.mac.data());
  ask(request.message, [](const nlmsghdr& /*reply*/) {});
}

std::optional<KernelRoute> KernelNetwork::route_to(const Ip& ip, const Ip& source, int interface) const {
  const NetlinkRequest request(RTM_GETROUTE, NLM_F_ACK, sizeof(rtmsg));
  const std::uint8_t bits = ip.is_v4() ? 32 : 128;
  *static_cast<rtmsg*>(request.header) = {
      .rtm_family = static_cast<std::uint8_t>(ip.is_v4() ? AF_INET : AF_INET6),
      .rtm_dst_len = bits,
      .rtm_src_len = source ? bits : std::uint8_t{0}};
  put_address(request.message, RTA_DST, ip);
  if (source) put_address(request.message, RTA_SRC, source);
  if (const std::uint32_t through = interface != 0 ? interface : ip.scope(); through != 0)
    mnl_attr_put_u32(&request.message, RTA_OIF, through);
  std::optional<KernelRoute> found;
  ask(request.message, [&](const nlmsghdr& reply) {
    const Attributes fields(reply, sizeof(rtmsg));
    const int out = fields.get<int>(RTA_OIF).value_or(0);
    found = {out, fields.ip(RTA_PREFSRC).with_scope(out), gateway_of(fields)};
  });
  return found;
}

Neighbour KernelNetwork::neighbour(const Ip& ip) const {
  const KernelRoute route = route_to(ip).value_or(KernelRoute{});
  if (std::ranges::none_of(interfaces(), [&](const Interface& each) {
        return each.index == route.interface && each.has_neighbours;
      }))
    return {};
  Neighbour found{.next_hop = route.gateway ? route.gateway : ip.with_scope(0)};
  dump(RTM_GETNEIGH, sizeof(ndmsg), [&](const nlmsghdr& reply) {
    const Attributes fields(reply, sizeof(ndmsg));
    if (header_of<ndmsg>(reply).ndm_ifindex == route.interface && fields.ip(NDA_DST) == found.next_hop)
      found.mac = fields.get<Mac>(NDA_LLADDR);
  });
  return found;
}

}  // namespace tagwire::pmd_glue
