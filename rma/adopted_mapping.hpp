// Makes a file mapping that the program created itself usable for persistent operations.
#pragma once

#include "rma/persistent_mapping.hpp"

namespace tagwire::rma {

// Memory that the program has mapped. Throws `std::runtime_error` with the cause and the cure, unless all of
// it is a shared mapping of files on a disk.
std::shared_ptr<PersistentMapping> adopt_mapping(std::span<std::byte> bytes);

// Whether the bytes are a shared mapping of this file from `offset` on.
bool maps_file(std::span<const std::byte> bytes, int file, std::uint64_t offset);

}  // namespace tagwire::rma
