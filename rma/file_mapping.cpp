// Allocates a file's blocks, and maps and flushes the file with libpmem2.
#include "rma/file_mapping.hpp"

#include <fcntl.h>
#include <libpmem2.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>

namespace tagwire::rma {
namespace {

template <class T, int (*kDelete)(T**)>
struct Owned {
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (pointer != nullptr) kDelete(&pointer);
  }
  T* pointer = nullptr;
};

struct Descriptor {
  Descriptor(const std::filesystem::path& path, int flags)
      : number(open(path.c_str(), flags | O_CLOEXEC, 0600)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
  int number;
};

void check(bool succeeded, const std::string& step, const std::string& cure) {
  if (!succeeded)
    throw std::runtime_error("cannot " + step + " (" + std::generic_category().message(errno) + "); " + cure);
}

std::uint64_t page_size() { return static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE)); }

std::uint64_t round_up(std::uint64_t size, std::uint64_t unit) { return (size + unit - 1) / unit * unit; }

// Gives the file all its blocks, so that no store can find the disk full, and makes them and its name
// durable.
std::uint64_t prepare(const Descriptor& file, const std::string& path, std::uint64_t size) {
  struct stat facts{};
  struct statfs system{};
  check(fstat(file.number, &facts) == 0 && fstatfs(file.number, &system) == 0, "inspect it",
        "check the path");
  if (S_ISCHR(facts.st_mode)) return size;
  if (!S_ISREG(facts.st_mode))
    throw std::runtime_error("it is not a plain file or a DAX device; check the path");
  if (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC)
    throw std::runtime_error("it is in memory, which a power cut empties; choose a folder on a disk");
  if (size == 0) {
    size = static_cast<std::uint64_t>(facts.st_size);
    if (size == 0 || size % page_size() != 0)
      throw std::runtime_error("it is not a whole number of pages; give a size, and it is grown to one");
  }

  errno = posix_fallocate(file.number, 0, static_cast<off_t>(round_up(size, page_size())));
  check(errno == 0, "give it room", "free some space, or give a smaller size");
  const Descriptor folder(std::filesystem::canonical(path).parent_path(), O_RDONLY | O_DIRECTORY);
  check(fsync(file.number) == 0 && fsync(folder.number) == 0, "flush it", "check the disk and the folder");
  return size;
}

class FileMapping final : public PersistentMapping {
 public:
  FileMapping(const std::string& path, std::uint64_t size) {
    const Descriptor file(path, size > 0 ? O_RDWR | O_CREAT : O_RDWR);
    check(file.number >= 0, "open it", "check the path and its permissions");
    size = prepare(file, path, size);

    Owned<pmem2_source, pmem2_source_delete> source;
    Owned<pmem2_config, pmem2_config_delete> config;
    std::size_t unit = 0;
    if (pmem2_source_from_fd(&source.pointer, file.number) != 0 ||
        pmem2_source_alignment(source.pointer, &unit) != 0 || pmem2_config_new(&config.pointer) != 0 ||
        pmem2_config_set_required_store_granularity(config.pointer, PMEM2_GRANULARITY_PAGE) != 0 ||
        pmem2_config_set_length(config.pointer, round_up(size, unit)) != 0 ||
        pmem2_map_new(&map_.pointer, config.pointer, source.pointer) != 0) {
      throw std::runtime_error(std::string("cannot map it (") + pmem2_errormsg() +
                               "); check the file and its size");
    }
    bytes_ = {static_cast<std::byte*>(pmem2_map_get_address(map_.pointer)),
              size > 0 ? size : pmem2_map_get_size(map_.pointer)};
  }

  [[nodiscard]] std::span<std::byte> bytes() const override { return bytes_; }

 private:
  bool make_durable(std::span<const Range> ascending) override {
    if (pmem2_map_get_store_granularity(map_.pointer) != PMEM2_GRANULARITY_PAGE) {
      for (const Range range : ascending) pmem2_get_flush_fn(map_.pointer)(range.data(), range.size());
      pmem2_get_drain_fn(map_.pointer)();
      return true;
    }
    // libpmem2's own would abort the process on an error.
    return sync_pages(ascending);
  }

  Owned<pmem2_map, pmem2_map_delete> map_;
  std::span<std::byte> bytes_;
};

}  // namespace

std::shared_ptr<PersistentMapping> map_file(const std::string& path, std::uint64_t size) {
  return std::make_shared<FileMapping>(path, size);
}

}  // namespace tagwire::rma
