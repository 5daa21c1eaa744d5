// Opens the DPDK device behind a `pci` or `vdev` link.
#pragma once

#include "pmd_glue/dpdk/port_driver.hpp"

namespace tagwire::pmd_glue {

// Starts a PCI or virtual device. If its driver shares the port with the kernel's `interface`, the port is
// isolated: it gets what an endpoint's rule takes, and the kernel the rest. Throws `LinkError`.
std::unique_ptr<PortDriver> open_device(const DriverOptions& options, PortSpec spec,
                                        const std::string& interface);

}  // namespace tagwire::pmd_glue
