// The pool that the engine keeps its records in. The matcher needs it too, so it lives there.
#pragma once

#include "matching/pool.hpp"

namespace tagwire::base {

using matching::Pages;
using matching::Pool;

}  // namespace tagwire::base
