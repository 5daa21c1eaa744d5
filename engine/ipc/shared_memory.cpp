// Creates sealed memory files, and maps them.
#include "engine/ipc/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <system_error>

#include <fmt/format.h>

namespace tagwire::ipc {

pmd_glue::UniqueFd make_sealed_file(const char* name, std::uint64_t size, bool huge) {
  pmd_glue::UniqueFd file(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING | (huge ? MFD_HUGETLB : 0)));
  // Huge pages come whole.
  if (struct stat facts{}; huge && fstat(file.get(), &facts) == 0)
    size = (size + facts.st_blksize - 1) / facts.st_blksize * facts.st_blksize;
  if (file && ftruncate(file.get(), static_cast<off_t>(size)) == 0 &&
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
    return file;
  }
  throw Error(Error::Kind::system,
              fmt::format("cannot make shared memory ({}); raise the limits on open files and file size",
                          std::generic_category().message(errno)));
}

std::size_t check_sealed_file(int file, Range range) {
  // This goes first, since only a file in memory has seals, and `fstat` of another could wait for a disk.
  const int seals = fcntl(file, F_GET_SEALS);
  struct stat facts{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || (seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) != 0 ||
      fstat(file, &facts) != 0) {
    throw Error(
        Error::Kind::configuration,
        "the file to share is not a writable memfd that cannot shrink; make it with MFD_ALLOW_SEALING, and "
        "add F_SEAL_SHRINK");
  }
  const auto page = static_cast<std::size_t>(facts.st_blksize);
  if (range.length == 0 || !Window{.size = static_cast<std::uint64_t>(facts.st_size)}.holds(range))
    throw Error(Error::Kind::configuration,
                "the range to share is empty or not in its file; check the file's size");
  return page;
}

std::shared_ptr<std::byte> map_shared(int file, Range range, bool accessible) {
  struct stat facts{};
  const std::uint64_t page = fstat(file, &facts) == 0 ? facts.st_blksize : 1;
  const std::uint64_t skipped = range.offset % page;
  const std::uint64_t size = (skipped + range.length + page - 1) / page * page;
  void* const start = mmap(nullptr, size, accessible ? PROT_READ | PROT_WRITE : PROT_NONE, MAP_SHARED, file,
                           static_cast<off_t>(range.offset - skipped));
  if (start == MAP_FAILED) {
    throw Error(Error::Kind::system,
                fmt::format("cannot map {} MiB of shared memory ({}); raise `ulimit -v`, or for huge pages "
                            "vm.nr_hugepages",
                            (size + (1 << 20) - 1) >> 20, std::generic_category().message(errno)));
  }
  madvise(start, size, MADV_DONTDUMP);
  return {static_cast<std::byte*>(start) + skipped, [start, size](std::byte*) { munmap(start, size); }};
}

QueueFile QueueFile::map(const pmd_glue::UniqueFd& file) {
  struct stat facts{};
  fstat(file.get(), &facts);
  const auto size = static_cast<std::uint64_t>(facts.st_size);
  return {map_shared(file.get(), {0, size}), size};
}

}  // namespace tagwire::ipc
