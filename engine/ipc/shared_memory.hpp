// The shared memory and the descriptors that connect a client to its polling core.
#pragma once

#include <memory>

#include "engine/ipc/layout.hpp"
#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::ipc {

// A file in memory whose size nobody can change, so that no access to a mapping of it can fail. It takes
// memory only where it is used. Throws `Error`.
pmd_glue::UniqueFd make_sealed_file(const char* name, std::uint64_t size);

// It is left out of core dumps, which would fill every page. Throws `Error`.
std::shared_ptr<std::byte> map_shared(const pmd_glue::UniqueFd& file, std::uint64_t size,
                                      bool accessible = true);

inline std::shared_ptr<Layout> map_layout(const pmd_glue::UniqueFd& file) {
  return std::reinterpret_pointer_cast<Layout>(map_shared(file, sizeof(Layout)));
}

// The client's side of an endpoint's queues.
struct Handles {
  std::shared_ptr<Layout> layout;
  pmd_glue::UniqueFd file;         // of the layout
  pmd_glue::UniqueFd doorbell;     // wakes the core
  pmd_glue::UniqueFd completions;  // these two wake the client, and hang up when the core has let go of it
  pmd_glue::UniqueFd service;
  Address address;
  std::uint32_t max_operations = 0;
};

}  // namespace tagwire::ipc
