// `pci:BDF`: a NIC under one of DPDK's own drivers.
#include "pmd_glue/drivers/pci.hpp"

#include <filesystem>
#include <fstream>

#include <fmt/format.h>
#include <rte_pci.h>

#include "pmd_glue/drivers/device_driver.hpp"

namespace tagwire::pmd_glue {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kSmallPageKib = 2048;
constexpr std::size_t kLargePageKib = 1 << 20;
// For descriptor rings and DPDK's own tables.
constexpr std::size_t kOtherBytes = 16 << 20;

std::size_t pages(std::size_t size_kib, const char* which) {
  std::size_t count = 0;
  std::ifstream(fmt::format("/sys/kernel/mm/hugepages/hugepages-{}kB/{}_hugepages", size_kib, which)) >>
      count;
  return count;
}

// These leave the port to the kernel as well.
bool is_bifurcated(const std::string& driver) {
  return driver == "mlx5_core" || driver == "mlx4_core" || driver == "mana";
}

}  // namespace

PciDevice PciDevice::find(const DriverOptions& options) {
  rte_pci_addr parsed{};
  if (rte_pci_addr_parse(options.argument.c_str(), &parsed) != 0) {
    throw LinkError(
        LinkError::Kind::configuration, options.link,
        "that is not a PCI address; write it as 0000:3b:00.0, as `dpdk-devbind.py --status` does");
  }
  PciDevice device{.address = fmt::format("{:04x}:{:02x}:{:02x}.{:x}", parsed.domain, parsed.bus,
                                          parsed.devid, parsed.function)};
  const fs::path folder = "/sys/bus/pci/devices" / fs::path(device.address);
  std::error_code ignored;
  device.present = fs::exists(folder, ignored);
  device.driver = fs::read_symlink(folder / "driver", ignored).filename();
  if (const fs::directory_iterator first(folder / "net", ignored); first != end(first))
    device.interface = first->path().filename();
  return device;
}

std::optional<std::string> PciDevice::problem() const {
  if (!present) return "there is no such device; `dpdk-devbind.py --status` lists them";
  if (driver == "vfio-pci" || driver == "uio_pci_generic" || driver == "igb_uio" || is_bifurcated(driver))
    return std::nullopt;
  return fmt::format(
      "the device is bound to {}; run `modprobe vfio-pci && dpdk-devbind.py --bind vfio-pci {}`",
      driver.empty() ? "no driver" : "the kernel's " + driver, address);
}

std::optional<std::string> hugepage_problem(const DriverOptions& options) {
  const PortSpec spec{.cpus = options.cpus, .pool = {.frame_room = frame_room_for(options.mtu)}};
  const std::size_t needed = ((spec.bytes() + kOtherBytes) / (kSmallPageKib << 10)) + spec.pools();
  const std::size_t found = pages(kSmallPageKib, "free");
  if (found + (pages(kLargePageKib, "free") * (kLargePageKib / kSmallPageKib)) >= needed) return std::nullopt;
  return fmt::format(
      "it needs {} free hugepages of 2 MiB, and found {}; run `echo {} > "
      "/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages`",
      needed, found, pages(kSmallPageKib, "nr") + needed - found);
}

std::unique_ptr<PortDriver> open_pci(const DriverOptions& options) {
  const PciDevice device = PciDevice::find(options);
  for (const auto& problem : {device.problem(), hugepage_problem(options)}) {
    if (problem) throw LinkError(LinkError::Kind::system, options.link, *problem);
  }
  return open_device(options, {.device = device.address, .pci = true}, device.interface);
}

}  // namespace tagwire::pmd_glue
