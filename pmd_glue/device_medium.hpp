#pragma once

#include "pmd_glue/medium.hpp"

namespace tagwire::pmd_glue {

// Starts a PCI or virtual device. If its driver shares the port with the kernel's `interface`, the port is
// isolated: it gets what an endpoint's rule takes, and the kernel the rest. Throws `LinkError`.
std::unique_ptr<Medium> open_device(const MediumOptions& options, PortSpec spec,
                                    const std::string& interface);

}  // namespace tagwire::pmd_glue
