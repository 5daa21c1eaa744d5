// Creates the links that carry UDP over a DPDK port, one for each core.
#pragma once

#include "pmd_glue/dpdk/port_driver.hpp"

namespace tagwire::pmd_glue {

// Each link adds and strips the headers, resolves neighbours, and loops back datagrams for its own address.
std::vector<std::unique_ptr<Link>> make_dpdk_links(const DriverOptions& options,
                                                   std::unique_ptr<PortDriver> driver, std::uint8_t dscp);

}  // namespace tagwire::pmd_glue
