// `pci:BDF[,ARGUMENTS]`: a NIC under one of DPDK's own drivers.
#include "pmd_glue/drivers/pci.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <fstream>
#include <map>

#include <fmt/format.h>
#include <rte_pci.h>

#include "pmd_glue/dpdk/eal.hpp"
#include "pmd_glue/dpdk/nic_drivers.hpp"
#include "pmd_glue/drivers/device_driver.hpp"
#include "pmd_glue/net/kernel_network.hpp"
#include "pmd_glue/os/privileges.hpp"

namespace tagwire::pmd_glue {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kSmallPageKib = 2048;
constexpr std::size_t kLargePageKib = 1 << 20;
// For descriptor rings and DPDK's own tables.
constexpr std::size_t kOtherBytes = 16 << 20;

// The kernel spreads hugepages over the NUMA nodes. -1 stands for the whole machine.
std::string hugepage_file(int node, std::size_t size_kib, const char* which) {
  return fmt::format("{}/hugepages/hugepages-{}kB/{}_hugepages",
                     node < 0 ? "/sys/kernel/mm" : fmt::format("/sys/devices/system/node/node{}", node),
                     size_kib, which);
}

std::size_t pages(int node, std::size_t size_kib, const char* which) {
  std::size_t count = 0;
  std::ifstream(hugepage_file(node, size_kib, which)) >> count;
  return count;
}

}  // namespace

PciDevice PciDevice::find(const DriverOptions& options) {
  const std::size_t comma = options.argument.find(',');
  rte_pci_addr parsed{};
  if (rte_pci_addr_parse(options.argument.substr(0, comma).c_str(), &parsed) != 0) {
    throw LinkError(
        LinkError::Kind::configuration, options.link,
        "that is not a PCI address; write it as 0000:3b:00.0, as `dpdk-devbind.py --status` does");
  }
  PciDevice device{.address = fmt::format("{:04x}:{:02x}:{:02x}.{:x}", parsed.domain, parsed.bus,
                                          parsed.devid, parsed.function),
                   .arguments = comma != std::string::npos ? options.argument.substr(comma + 1) : ""};
  const fs::path folder = device.folder();
  std::error_code ignored;
  std::ifstream(folder / "vendor") >> std::hex >> device.vendor;
  std::ifstream(folder / "numa_node") >> device.numa_node;
  device.driver = fs::read_symlink(folder / "driver", ignored).filename();
  if (const fs::directory_iterator first(folder / "net", ignored); first != end(first))
    device.interface = first->path().filename();

  // Without an IOMMU, VFIO makes up a group.
  const std::string group = fs::read_symlink(folder / "iommu_group", ignored).filename();
  std::string group_name;
  std::ifstream(folder / "iommu_group/name") >> group_name;
  if (group_name != "vfio-noiommu") device.iommu_group = group;
  if (device.driver == "vfio-pci")
    device.vfio_file = (device.iommu_group.empty() ? "/dev/vfio/noiommu-" : "/dev/vfio/") + group;
  return device;
}

bool PciDevice::shared() const {
  return !driver.empty() && std::ranges::count(kNicDrivers, driver, &NicDriver::beside) > 0;
}

std::optional<std::string> PciDevice::problem() const {
  if (!present()) return "there is no such device; `dpdk-devbind.py --status` lists them";
  if (shared()) return std::nullopt;
  const bool needs_igb_uio = std::ranges::any_of(
      kNicDrivers, [this](const NicDriver& each) { return each.vendor == vendor && each.needs_igb_uio; });
  if (driver != "vfio-pci" && driver != "igb_uio" && (driver != "uio_pci_generic" || needs_igb_uio)) {
    // Debian's kernels cannot use VFIO without an IOMMU.
    const std::string_view wanted =
        !without_iommu() ? "vfio-pci" : (needs_igb_uio ? "igb_uio" : "uio_pci_generic");
    return fmt::format("the device is bound to {0}; run `{1}modprobe {2} && dpdk-devbind.py --bind {2} {3}`",
                       driver.empty() ? "no driver" : "the kernel's " + driver,
                       wanted == "igb_uio" ? "apt install linux-headers-$(uname -r) dpdk-kmods-dkms && " : "",
                       wanted, address);
  }
  if (without_iommu() && !(capable(CAP_SYS_ADMIN) && capable(CAP_SYS_RAWIO)))
    return fmt::format(
        "without an IOMMU, DPDK needs CAP_SYS_ADMIN and CAP_SYS_RAWIO; run as root, or for the daemon's unit "
        "run `{}`",
        kInstallDropIn);
  return std::nullopt;
}

std::optional<std::string> PciDevice::hugepage_problem(std::span<const DriverOptions> links) {
  // DPDK keeps some of what it has taken, so a count would now be too low.
  if (eal::started()) return std::nullopt;
  // Some drivers want their rings on the device's node, and each core's buffers belong on its own.
  const bool several = fs::exists("/sys/devices/system/node/node1");
  std::map<int, std::size_t> bytes;
  for (const DriverOptions& options : links) {
    const PciDevice device = find(options);
    const int home = several ? std::max(device.numa_node, 0) : -1;
    const std::uint32_t mtu = device.shared() ? KernelNetwork().interface(device.interface).mtu : options.mtu;
    const PoolSpec pool = PoolSpec{.frame_room = frame_room_for(mtu)}.among(options.cpus.size());
    bytes[home] += kOtherBytes;
    for (const int cpu : options.cpus)
      bytes[several && numa_node_of(cpu) >= 0 ? numa_node_of(cpu) : home] +=
          pool.bytes() + (kSmallPageKib << 10);
  }

  for (const auto& [node, size] : bytes) {
    const std::size_t needed = size / (kSmallPageKib << 10);
    const std::size_t found = pages(node, kSmallPageKib, "free");
    if (found + (pages(node, kLargePageKib, "free") * (kLargePageKib / kSmallPageKib)) >= needed) continue;
    return fmt::format("it needs {} free hugepages of 2 MiB{}, and found {}; run `echo {} > {}`", needed,
                       node < 0 ? "" : fmt::format(" on NUMA node {}", node), found,
                       pages(node, kSmallPageKib, "nr") + needed - found,
                       hugepage_file(node, kSmallPageKib, "nr"));
  }
  return std::nullopt;
}

std::unique_ptr<PortDriver> open_pci(const DriverOptions& options) {
  const PciDevice device = PciDevice::find(options);
  // The uio drivers let any number of programs have a device, and each would reset it under the others.
  auto lock = std::make_shared<UniqueFd>(open(device.folder().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (*lock && !device.shared() && flock(lock->get(), LOCK_EX | LOCK_NB) != 0)
    throw LinkError(LinkError::Kind::system, options.link,
                    "another Tagwire node has this device; share it through tagwired");
  for (const auto& problem : {device.problem(), PciDevice::hugepage_problem({&options, 1})}) {
    if (problem) throw LinkError(LinkError::Kind::system, options.link, *problem);
  }
  return open_device(options,
                     {.device = device.address,
                      .arguments = device.arguments,
                      .pci_vendor = device.vendor,
                      .lock = std::move(lock)},
                     [options] { return PciDevice::find(options).interface; });
}

}  // namespace tagwire::pmd_glue
