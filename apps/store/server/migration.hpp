// Fills a new index from a folder of format 2, which had an attribute on each file and a log of removals.
#pragma once

#include "apps/store/server/identity.hpp"
#include "apps/store/server/index.hpp"

namespace tagwire::store {

// It changes no object, and commits once. So after a crash it simply runs again. Files without the attribute
// need no entry. Throws a `Fault`.
void migrate(const Home& home, Index& index, const service::Log& log);

}  // namespace tagwire::store
