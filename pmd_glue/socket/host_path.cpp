// Keeps a socket link for each address of a DPDK link, and passes the host's own datagrams through them.
#include "pmd_glue/socket/host_path.hpp"

#include <algorithm>

#include "pmd_glue/socket/socket_link.hpp"

namespace tagwire::pmd_glue {
namespace {

constexpr int kPollsPerLook = 1024;
constexpr int kEagerLooks = 1024;
constexpr int kBindTries = 16;

}  // namespace

HostPath::HostPath(const std::string& link, const LinkAddresses& addresses, int interface,
                   std::uint32_t mtu) {
  for (const Ip& ip : {addresses.v4, addresses.v6}) {
    if (!ip) continue;
    auto home = std::make_shared<SocketHome>(link, ip.with_scope(interface), NetworkChoice{}, mtu);
    links_.push_back(make_socket_link(std::move(home), 0, /*local_only=*/true));
  }
  for (const OwnAddress& own : own_addresses(KernelNetwork())) host_addresses_.push_back(own.ip);
}

HostPath::Sockets HostPath::bind(PortWish wish) {
  // A port that is free on the first address may be taken on the second.
  for (int tries = 1;; ++tries) {
    Sockets sockets;
    try {
      for (const auto& link : links_)
        sockets.push_back(
            link->bind({sockets.empty() ? wish.port : sockets.front()->port, wish.hear_bounces, wish.share}));
      return sockets;
    } catch (const LinkError&) {
      if (wish.port != 0 || sockets.empty() || tries == kBindTries) throw;
    }
  }
}

void HostPath::listen(const Sockets& sockets) {
  for (std::size_t index = 0; index < links_.size(); ++index) links_[index]->listen(*sockets[index]);
}

void HostPath::forget(const Sockets& sockets) {
  for (std::size_t index = 0; index < links_.size(); ++index) links_[index]->forget(*sockets[index]);
}

std::vector<int> HostPath::descriptors() const {
  std::vector<int> all(links_.size());
  std::ranges::transform(links_, all.begin(), &Link::descriptor);
  return all;
}

bool HostPath::search(const Ip& ip) {
  if (ip.is_loopback() || std::ranges::count(host_addresses_, ip) > 0) return true;
  last_outside_ = ip;
  return false;
}

bool HostPath::send(std::uint16_t from_port, const UdpAddress& to, std::span<const std::byte> payload) {
  Link& link = to.ip.is_v4() ? *links_.front() : *links_.back();
  Burst* const burst = link.reserve();
  if (burst == nullptr) return false;
  std::ranges::copy(payload, burst->add(payload.size()).begin());
  link.commit(from_port, {to}, {});
  unflushed_ = true;
  eager_looks_ = kEagerLooks;
  look_next_time();
  return true;
}

void HostPath::flush_all() {
  for (const auto& link : links_) link->flush();
  unflushed_ = false;
}

std::span<const Arrival> HostPath::receive() {
  std::span<const Arrival> arrivals;
  for (std::size_t left = links_.size(); left > 0 && arrivals.empty(); --left)
    arrivals = links_[++next_ % links_.size()]->receive();
  eager_looks_ = arrivals.empty() ? std::max(eager_looks_ - 1, 0) : kEagerLooks;
  // The port gets every other poll, however busy this path is.
  polls_left_ = eager_looks_ > 0 ? 2 : kPollsPerLook;
  return arrivals;
}

}  // namespace tagwire::pmd_glue
