#pragma once

#include "pmd_glue/dpdk/port_driver.hpp"

namespace tagwire::pmd_glue {

// UDP on a DPDK port: it frames and unframes datagrams, resolves neighbours, and turns around those for
// its own address. There is one link for each core.
std::vector<std::unique_ptr<Link>> make_dpdk_links(const DriverOptions& options,
                                                   std::unique_ptr<PortDriver> driver, std::uint8_t dscp);

}  // namespace tagwire::pmd_glue
