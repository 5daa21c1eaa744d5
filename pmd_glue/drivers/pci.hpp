// What a `pci:` link needs of the machine. Nothing here starts DPDK, or changes anything.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "pmd_glue/dpdk/port_driver.hpp"

namespace tagwire::pmd_glue {

// What the daemon's unit needs where there is no IOMMU.
inline constexpr const char* kDropIn = "/etc/systemd/system/tagwired.service.d/no-iommu.conf";
inline constexpr const char* kInstallDropIn =
    "install -Dm644 -t /etc/systemd/system/tagwired.service.d /usr/share/tagwire/no-iommu.conf && systemctl "
    "daemon-reload";

struct PciDevice {
  // Throws `LinkError` unless the link's argument starts with a PCI address.
  static PciDevice find(const DriverOptions& options);

  [[nodiscard]] std::filesystem::path folder() const { return "/sys/bus/pci/devices/" + address; }
  [[nodiscard]] bool present() const { return vendor != 0; }
  // Whether the kernel's driver keeps the device, and DPDK works through it.
  [[nodiscard]] bool shared() const;
  // Whether DPDK must find the physical addresses of its memory, which takes privileges.
  [[nodiscard]] bool without_iommu() const { return present() && !shared() && iommu_group.empty(); }

  // Each gives the cause and the cure: if DPDK could not take it, and if there are too few hugepages.
  [[nodiscard]] std::optional<std::string> problem() const;
  // For these links together.
  [[nodiscard]] static std::optional<std::string> hugepage_problem(std::span<const DriverOptions> links);

  std::string address;    // in full, as 0000:3b:00.0
  std::string arguments;  // for DPDK's driver
  std::uint16_t vendor = 0;
  int numa_node = -1;
  std::string driver;       // the kernel's, or empty
  std::string interface;    // the kernel's, if it has one for the device
  std::string iommu_group;  // empty without an IOMMU
  std::string vfio_file;    // if it is bound to vfio-pci
};

}  // namespace tagwire::pmd_glue
