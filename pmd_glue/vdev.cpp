// `vdev:STRING`: any DPDK virtual device, named as for testpmd's --vdev.
#include "pmd_glue/eal.hpp"
#include "pmd_glue/medium.hpp"

namespace tagwire::pmd_glue {
namespace {

class Vdev final : public Medium {
 public:
  explicit Vdev(const PortSpec& spec) : port_(spec) { start_or_throw(port_, spec.link); }
  Port& port() override { return port_; }

 private:
  Port port_;
};

}  // namespace

void start_or_throw(Port& port, const std::string& link) {
  if (port.start()) return;
  throw LinkError(
      LinkError::Kind::system, link,
      "DPDK could not start the port (" + eal::take_error() + "); set TAGWIRE_DPDK_LOG=1 to see its log");
}

std::unique_ptr<Medium> open_vdev(const MediumOptions& options) {
  if (options.ip == 0) {
    throw LinkError(LinkError::Kind::configuration, options.link,
                    "this link has no address of its own; give one with --address");
  }
  const std::uint32_t mtu = options.mtu != 0 ? options.mtu : kStandardMtu;
  const std::size_t comma = options.argument.find(',');
  auto medium = std::make_unique<Vdev>(
      PortSpec{.link = options.link,
               .device = options.argument.substr(0, comma),
               .arguments = comma == std::string::npos ? "" : options.argument.substr(comma + 1),
               // Some drivers copy whatever comes without a look at the buffer's size.
               .frame_room = frame_room_for(kMaxMtu),
               .mtu = mtu > kStandardMtu ? mtu : 0});
  medium->ip = options.ip;
  medium->mtu = mtu;
  return medium;
}

}  // namespace tagwire::pmd_glue
