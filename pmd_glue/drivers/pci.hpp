// What a `pci:` link needs of the machine. Nothing here starts DPDK, or changes anything.
#pragma once

#include <optional>
#include <string>

#include "pmd_glue/dpdk/port_driver.hpp"

namespace tagwire::pmd_glue {

struct PciDevice {
  std::string address;    // in full, as 0000:3b:00.0
  std::string driver;     // the kernel's, or empty
  std::string interface;  // the kernel's, if it has one for the device
  bool present = false;

  // Throws `LinkError` unless the link's argument is a PCI address.
  static PciDevice find(const DriverOptions& options);
  // The cause and the cure, if DPDK could not take it.
  [[nodiscard]] std::optional<std::string> problem() const;
};

// The cause and the cure, if there are too few hugepages for the link.
std::optional<std::string> hugepage_problem(const DriverOptions& options);

}  // namespace tagwire::pmd_glue
