// `af_xdp:IFACE`: DPDK on XDP sockets, one for each of the interface's queues.
#include <arpa/inet.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <thread>

#include <fmt/format.h>

#include "pmd_glue/drivers/shared_port_driver.hpp"
#include "pmd_glue/drivers/xdp_filter.hpp"

namespace tagwire::pmd_glue {
namespace {

using namespace std::chrono_literals;

// The driver keeps 2,048 for arrivals, and up to as many that have been sent.
constexpr unsigned kBuffers = 5119;

template <class Query>
Query ask_driver(const std::string& interface, std::uint32_t command) {
  Query query{};
  query.cmd = command;
  ifreq request{};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_data = reinterpret_cast<char*>(&query);
  ioctl(UniqueFd(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)).get(), SIOCETHTOOL, &request);
  return query;
}

// Traffic may come on any queue, so each needs a socket.
std::size_t queues_of(const DriverOptions& options) {
  const auto channels = ask_driver<ethtool_channels>(options.argument, ETHTOOL_GCHANNELS);
  const std::size_t usable = std::clamp<std::size_t>(channels.combined_count, 1, xdp_max_queues);
  if (channels.combined_count + channels.rx_count <= usable) return usable;
  throw LinkError(
      LinkError::Kind::system, options.link,
      fmt::format("DPDK can use only {} of the interface's receive queues; run `ethtool -L {} {}`", usable,
                  options.argument,
                  channels.combined_count > 0 ? fmt::format("rx 0 combined {}", usable) : "rx 1"));
}

class AfXdp final : public SharedPortDriver {
 public:
  explicit AfXdp(const DriverOptions& options)
      : SharedPortDriver(options, options.argument), filter_(options.link, interface_index) {
    if (options.mtu > kMaxXdpMtu) {
      throw LinkError(
          LinkError::Kind::configuration, options.link,
          fmt::format("MTU {} is above this driver's {}; lower it or use af_packet", mtu, kMaxXdpMtu));
    }
    mtu = std::min(mtu, kMaxXdpMtu);
    sees_lookups = owns_address;
    open_port(options);
    settings_ = &filter_.adopt();
    settings_->vlan = options.vlan;
    settings_->whole_address = owns_address ? 1 : 0;
    std::memcpy(settings_->ipv6, addresses.v6.octets().data(), sizeof settings_->ipv6);
    settings_->ipv4 = htonl(addresses.v4.to_v4());
    std::atomic_ref(settings_->ready).store(1);
    port_->start_or_throw();
  }

  Port& port() override { return *port_; }

  void use_port(std::uint16_t port, bool used) override { settings_->ports[htons(port)] = used ? 1 : 0; }

 private:
  void open_port(const DriverOptions& options) {
    const std::size_t queues = queues_of(options);
    // A NIC's driver must be busy-polled, or DPDK blocks for a second when it wants a wake-up. A veth never
    // does.
    const bool veth =
        ask_driver<ethtool_drvinfo>(options.argument, ETHTOOL_GDRVINFO).driver == std::string_view("veth");
    const std::string arguments = fmt::format("iface={},queue_count={},xdp_prog={}{}", options.argument,
                                              queues, filter_.path(), veth ? ",busy_budget=0" : "");
    // The kernel frees the queues of an earlier process some time after it has ended.
    for (auto patience = 50ms; !port_; patience *= 2) {
      try {
        port_.emplace(PortSpec{.link = options.link,
                               .device = Port::unique_name("net_af_xdp"),
                               .arguments = arguments,
                               .cpus = options.cpus,
                               .pool = {.buffers = kBuffers, .page_each = true},
                               .queues = queues,
                               .sockets = NewDescriptors::Kind::xdp_socket});
      } catch (const LinkError&) {
        filter_.discard();
        if (patience > 1s) throw;
        std::this_thread::sleep_for(patience);
      }
    }
  }

  XdpFilter filter_;
  XdpSettings* settings_ = nullptr;
  std::optional<Port> port_;
};

}  // namespace

std::unique_ptr<PortDriver> open_af_xdp(const DriverOptions& options) {
  return std::make_unique<AfXdp>(options);
}

}  // namespace tagwire::pmd_glue
