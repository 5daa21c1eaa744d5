// Creates sealed memory files, and maps them.
#include "engine/ipc/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <system_error>

#include <fmt/format.h>

namespace tagwire::ipc {

pmd_glue::UniqueFd make_sealed_file(const char* name, std::uint64_t size) {
  pmd_glue::UniqueFd file(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (file && ftruncate(file.get(), static_cast<off_t>(size)) == 0 &&
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
    return file;
  }
  throw Error(Error::Kind::system,
              fmt::format("cannot make shared memory ({}); raise the limits on open files and file size",
                          std::generic_category().message(errno)));
}

std::shared_ptr<std::byte> map_shared(const pmd_glue::UniqueFd& file, std::uint64_t size, bool accessible) {
  void* const start = mmap(nullptr, size, accessible ? PROT_READ | PROT_WRITE : PROT_NONE,
                           MAP_SHARED | MAP_NORESERVE, file.get(), 0);
  if (start == MAP_FAILED) {
    throw Error(Error::Kind::system, fmt::format("cannot map {} MiB of shared memory ({}); raise `ulimit "
                                                 "-v`, or lower the daemon's client_memory_mib",
                                                 size >> 20, std::generic_category().message(errno)));
  }
  madvise(start, size, MADV_DONTDUMP);
  return {static_cast<std::byte*>(start), [size](std::byte* each) { munmap(each, size); }};
}

}  // namespace tagwire::ipc
