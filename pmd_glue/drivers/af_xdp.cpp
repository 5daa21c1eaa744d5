// `af_xdp:IFACE`: XDP sockets on a NIC, or on the NICs beneath a bond or a VLAN.
#include <arpa/inet.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include <fmt/format.h>

#include "pmd_glue/drivers/shared_port_driver.hpp"
#include "pmd_glue/xdp/xdp_port.hpp"

namespace tagwire::pmd_glue {
namespace {

class AfXdp final : public SharedPortDriver {
 public:
  explicit AfXdp(const DriverOptions& options)
      : SharedPortDriver(options, options.argument, kMaxXdpMtu),
        port_(options.link, options.cpus, {.frame_room = frame_room_for(mtu)}) {
    sees_lookups = owns_address;
    if (interface().kind == "vlan" && vlan != 0)
      throw LinkError(LinkError::Kind::configuration, link(),
                      "the interface is a VLAN already; give no other");
    require_unshared();
    XdpSettings& settings = port_.settings();
    settings.whole_address = owns_address ? 1 : 0;
    std::memcpy(settings.ipv6, addresses.v6.octets().data(), sizeof settings.ipv6);
    settings.ipv4 = htonl(addresses.v4.to_v4());
    try {
      open_first();
    } catch (const LinkError&) {
      if (interface().kind != "vlan") throw;
      // The NIC may have another node, or too large an MTU. The kernel then runs the program on the VLAN.
      port_.close();
      beneath_vlan_ = false;
      open_first();
    }
  }

  Port& port() override { return port_; }
  void use_port(std::uint16_t port, bool used) override {
    port_.settings().ports[htons(port)] = used ? 1 : 0;
  }

 private:
  [[nodiscard]] XdpLayout current_layout() const {
    return XdpLayout::of(link(), interface(), interfaces(), beneath_vlan_);
  }

  // The program takes all traffic for an address of the link's own, so that must not be the host's on any
  // interface. Another VLAN is no excuse, since most NICs hide the tags from the program.
  [[nodiscard]] std::optional<std::string> clash() const {
    if (!owns_address) return std::nullopt;
    for (const Interface& each : interfaces()) {
      for (const Ip& ip : {addresses.v4, addresses.v6}) {
        if (ip && each.has(ip)) return fmt::format("the host has {} on {}", ip.to_string(), each.name);
      }
    }
    return std::nullopt;
  }

  void require_unshared() const {
    if (const auto problem = clash()) {
      throw LinkError(LinkError::Kind::configuration, link(),
                      *problem +
                          ", and would lose its traffic for it; give the link another address, or name that "
                          "interface and no VLAN");
    }
  }

  void open_first() {
    port_.set_layout(current_layout());
    if (interface().kind == "vlan") vlan = port_.layout().vlan;
    port_.settings().vlan = vlan;
    port_.open();
  }

  void open_again() override {
    require_unshared();
    XdpLayout layout = current_layout();
    if (layout.vlan != port_.layout().vlan)
      throw LinkError(LinkError::Kind::system, link(), "the interface has another VLAN now");
    port_.set_layout(std::move(layout));
    port_.open();
  }

  const char* review() override {
    if (clash()) return "the host has taken its address";
    constexpr const char* kChanged = "its NICs, their channels or their MTU have changed";
    try {
      const XdpLayout layout = current_layout();
      if (!layout.same_as(port_.layout())) return kChanged;
      port_.set_senders(layout.senders);
      return nullptr;
    } catch (const LinkError&) {
      return kChanged;
    }
  }

  XdpPort port_;
  bool beneath_vlan_ = true;
};

}  // namespace

std::unique_ptr<PortDriver> open_af_xdp(const DriverOptions& options) {
  if (options.mtu > kMaxXdpMtu) {
    throw LinkError(
        LinkError::Kind::configuration, options.link,
        fmt::format("MTU {} is above this driver's {}; lower it or use af_packet", options.mtu, kMaxXdpMtu));
  }
  return std::make_unique<AfXdp>(options);
}

}  // namespace tagwire::pmd_glue
