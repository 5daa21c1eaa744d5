// The names under which apps/tool/perf/raw.cpp knows pmd_glue/os/backoff.hpp. Include that one instead.
#pragma once

#include "pmd_glue/os/backoff.hpp"

namespace tagwire::os {

using pmd_glue::Backoff;
using pmd_glue::idle_for;

}  // namespace tagwire::os
