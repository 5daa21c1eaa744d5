// The two ways to drive a device: owned by DPDK alone, or shared with the kernel and isolated by flow rules.
#include "pmd_glue/drivers/device_driver.hpp"

#include "pmd_glue/drivers/shared_port_driver.hpp"

namespace tagwire::pmd_glue {
namespace {

PortSpec sized(PortSpec spec, const DriverOptions& options, std::uint32_t mtu) {
  spec.link = options.link;
  spec.cpus = options.cpus;
  spec.mtu = mtu > kStandardMtu ? mtu : 0;
  spec.interrupts = !options.spin;
  // Some virtual drivers copy whatever comes without a look at the buffer's size.
  spec.pool.frame_room = frame_room_for(spec.pci ? mtu : kMaxMtu);
  return spec;
}

class Owned final : public PortDriver {
 public:
  Owned(const DriverOptions& options, PortSpec spec) : port_(sized(std::move(spec), options, options.mtu)) {
    addresses.add(options.ip);
    mtu = options.mtu != 0 ? options.mtu : kStandardMtu;
    port_.start_or_throw();
  }
  Port& port() override { return port_; }

 private:
  Port port_;
};

class Isolated final : public SharedPortDriver {
 public:
  Isolated(const DriverOptions& options, PortSpec spec, const std::string& interface)
      : SharedPortDriver(options, interface), port_(isolating(sized(std::move(spec), options, mtu))) {
    sees_lookups = false;
    port_.start_or_throw();
  }
  Port& port() override { return port_; }

 private:
  [[nodiscard]] PortSpec isolating(PortSpec spec) const {
    if (owns_address) {
      throw LinkError(LinkError::Kind::configuration, spec.link,
                      "the kernel shares this port, and answers ARP for it; give one of its interface's "
                      "addresses, and no VLAN");
    }
    spec.isolate = true;
    return spec;
  }

  Port port_;
};

}  // namespace

std::unique_ptr<PortDriver> open_device(const DriverOptions& options, PortSpec spec,
                                        const std::string& interface) {
  if (!interface.empty()) return std::make_unique<Isolated>(options, std::move(spec), interface);
  if (!options.ip) {
    throw LinkError(LinkError::Kind::configuration, options.link,
                    "this link has no address of its own; give one with --address");
  }
  return std::make_unique<Owned>(options, std::move(spec));
}

}  // namespace tagwire::pmd_glue
