// The shared memory and the descriptors that connect a client to its polling core.
#pragma once

#include <memory>

#include "engine/ipc/layout.hpp"
#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::ipc {

// A file in memory whose size nobody can change, so that no access to a mapping of it can fail. It takes
// memory only where it is used. Throws `Error`.
pmd_glue::UniqueFd make_sealed_file(const char* name, std::uint64_t size, bool huge = false);

// The page size of a memfd that cannot shrink, and that has this range. It never blocks, whatever the
// descriptor is. Throws `Error` for any other file.
std::size_t check_sealed_file(int file, Range range);

// It is left out of core dumps, which would fill every page. Throws `Error`.
std::shared_ptr<std::byte> map_shared(int file, Range range, bool accessible = true);

// An endpoint's shared file, mapped.
struct QueueFile {
  // Throws `Error`.
  static QueueFile map(const pmd_glue::UniqueFd& file);

  [[nodiscard]] Layout& layout() const { return *reinterpret_cast<Layout*>(start.get()); }
  // False if the polling core is in the client's process.
  [[nodiscard]] bool has_log() const { return size > kLogOffset; }
  [[nodiscard]] Bytes bytes(Range range) const { return {start.get() + range.offset, range.length}; }

  std::shared_ptr<std::byte> start;
  std::uint64_t size = 0;
};

// The client's side of an endpoint's queues.
struct Handles {
  QueueFile queues;
  pmd_glue::UniqueFd file;         // of those
  pmd_glue::UniqueFd doorbell;     // wakes the core
  pmd_glue::UniqueFd completions;  // these two wake the client, and hang up when the core has let go of it
  pmd_glue::UniqueFd service;
  Address address;
  std::uint32_t max_operations = 0;
};

}  // namespace tagwire::ipc
