// Opens a file as memory that persistent operations can flush.
#pragma once

#include <string>

#include "rma/persistent_mapping.hpp"

namespace tagwire::rma {

// Maps a file with libpmem2, after creating it or growing it to `size`. With a size of 0 it must exist.
// Throws `std::runtime_error` with the cause and the cure.
std::shared_ptr<PersistentMapping> map_file(const std::string& path, std::uint64_t size);

}  // namespace tagwire::rma
