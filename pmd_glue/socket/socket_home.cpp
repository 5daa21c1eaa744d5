// Applies `udp:IFACE` and `udp:PREFIX`, and follows the host's addresses as they come and go.
#include "pmd_glue/socket/socket_home.hpp"

#include <algorithm>
#include <utility>

namespace tagwire::pmd_glue {

SocketHome::SocketHome(std::string link_name, const Ip& address, NetworkChoice choice, std::uint32_t mtu)
    : link(std::move(link_name)),
      largest_mtu(mtu != 0 ? mtu : kMaxMtu),
      choice_(std::move(choice)),
      given_mtu_(mtu) {
  if (!choice_.interface.empty()) {
    interface = kernel_.interface(choice_.interface).index;
    if (interface == 0)
      throw LinkError(LinkError::Kind::system, link, "there is no such interface; `ip link` lists them");
  }
  if ((interface != 0 || choice_.prefix) && candidates().empty())
    throw LinkError(LinkError::Kind::down, link,
                    "this host has no address there; add one, or choose a network from `ip address`");
  if (address && (interface != 0 || choice_.prefix) &&
      std::ranges::count(candidates(), address, &OwnAddress::ip) == 0)
    throw LinkError(
        LinkError::Kind::configuration, link,
        address.to_string() + " is not this host's address on that network; leave one of the two out");
  follows_prefix_ = !address && choice_.prefix;
  bound = follows_prefix_ ? candidates().front().ip : address;
}

const std::vector<OwnAddress>& SocketHome::candidates() const {
  if (const auto now = std::chrono::steady_clock::now(); now >= stale_at_) {
    candidates_ = own_addresses(kernel_, choice_);
    stale_at_ = now + std::chrono::milliseconds(50);
  }
  return candidates_;
}

LinkAddress SocketHome::address() const {
  const std::scoped_lock lock(mutex_);
  const OwnAddress* const own = announced_address(candidates(), choice_, bound);
  const bool found = own != nullptr;
  LinkAddress address{
      bound ? bound : (found ? own->ip : Ip::v4(INADDR_LOOPBACK)),
      given_mtu_ != 0 ? given_mtu_ : std::clamp(found ? own->mtu : kMaxMtu, kMinMtu, kMaxMtu)};
  for (const OwnAddress& each : candidates_) {
    Prefix& network = each.ip.is_v4() ? address.v4 : address.v6;
    if (!network.ip() && (bound ? each.ip == bound : !each.ip.is_link_local()))
      network = {each.ip, each.length};
  }
  return address;
}

LinkStatus SocketHome::status() const {
  const std::scoped_lock lock(mutex_);
  const std::vector<OwnAddress>& all = candidates();
  const OwnAddress* const own = announced_address(all, choice_, bound);
  LinkStatus status{.up = own != nullptr && own->carrier,
                    .interrupts = true,
                    .steering = "kernel",
                    .steering_reason = "each endpoint has a socket, which its core reads"};
  if (interface != 0 && !all.empty() && all.front().index != interface)
    status.broken = "its interface has been deleted";
  if (follows_prefix_ && !all.empty() && std::ranges::count(all, bound, &OwnAddress::ip) == 0)
    status.broken = "the host has another address on that network now";
  status.up &= status.broken.empty();
  if (std::exchange(up_, status.up) != status.up) ++changes_;
  status.changes = changes_;
  return status;
}

Neighbour SocketHome::neighbour(const Ip& ip) const {
  const std::scoped_lock lock(mutex_);
  return kernel_.neighbour(ip);
}

}  // namespace tagwire::pmd_glue
