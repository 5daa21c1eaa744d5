#pragma once

#include "pmd_glue/medium.hpp"

namespace tagwire::pmd_glue {

// UDP on a DPDK port: it frames and unframes datagrams, resolves neighbours, and turns around those for
// its own address. There is one link for each core.
std::vector<std::unique_ptr<Link>> make_dpdk_links(const MediumOptions& options,
                                                   std::unique_ptr<Medium> medium, std::uint8_t dscp);

}  // namespace tagwire::pmd_glue
