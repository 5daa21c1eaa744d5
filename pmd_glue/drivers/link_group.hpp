// Several links that a node uses as one.
#pragma once

#include "pmd_glue/link.hpp"

namespace tagwire::pmd_glue {

// One for each core. A link that is down is opened when it comes up, but one at least must open now. Throws
// `LinkError`.
std::vector<std::unique_ptr<Link>> open_group(std::vector<LinkOptions> members);

}  // namespace tagwire::pmd_glue
