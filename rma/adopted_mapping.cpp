// Checks which files are behind a program's own mapping, and flushes it.
#include "rma/adopted_mapping.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

namespace tagwire::rma {
namespace {

// The file's name has to last as well as its bytes.
bool settle_on_disk(const std::filesystem::path& file, std::uint64_t inode) {
  struct stat facts{};
  struct statfs system{};
  if (stat(file.c_str(), &facts) != 0 || facts.st_ino != inode || !S_ISREG(facts.st_mode) ||
      statfs(file.c_str(), &system) != 0 || system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC ||
      system.f_type == HUGETLBFS_MAGIC)
    return false;
  const int folder = open(file.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  return folder >= 0 && (fsync(folder) | close(folder)) == 0;
}

// One line of /proc/self/maps.
struct Mapped {
  std::uintptr_t from = 0;
  std::uint64_t offset = 0;
  dev_t device = 0;
  std::uint64_t inode = 0;
  std::string path;
};

// Whether all the bytes lie in shared mappings that `accepts`.
template <class Accepts>
bool all_mapped(std::span<const std::byte> bytes, Accepts accepts) {
  auto next = reinterpret_cast<std::uintptr_t>(bytes.data());
  const std::uintptr_t end = next + bytes.size();
  std::ifstream maps("/proc/self/maps");
  for (std::string line; next < end && std::getline(maps, line);) {
    std::istringstream fields(line);
    Mapped mapped;
    std::uintptr_t to = 0;
    std::string permissions;
    unsigned major = 0;
    unsigned minor = 0;
    (fields >> std::hex >> mapped.from).ignore() >> to >> permissions >> mapped.offset >> major;
    fields.ignore() >> minor >> std::dec >> mapped.inode >> std::ws;
    mapped.device = makedev(major, minor);
    if (to <= next) continue;
    if (mapped.from > next || !permissions.ends_with('s') || !std::getline(fields, mapped.path) ||
        !accepts(mapped))
      return false;
    next = to;
  }
  return next >= end && end > reinterpret_cast<std::uintptr_t>(bytes.data());
}

class AdoptedMapping final : public PersistentMapping {
 public:
  explicit AdoptedMapping(std::span<std::byte> bytes) : bytes_(bytes) {}
  [[nodiscard]] std::span<std::byte> bytes() const override { return bytes_; }

 private:
  bool make_durable(std::span<const Range> ascending) override { return sync_pages(ascending); }

  std::span<std::byte> bytes_;
};

}  // namespace

std::shared_ptr<PersistentMapping> adopt_mapping(std::span<std::byte> bytes) {
  if (!all_mapped(bytes, [](const Mapped& each) { return settle_on_disk(each.path, each.inode); }))
    throw std::runtime_error("it would not survive a power cut; map a named file on a disk, with MAP_SHARED");
  return std::make_shared<AdoptedMapping>(bytes);
}

bool maps_file(std::span<const std::byte> bytes, int file, std::uint64_t offset) {
  struct stat facts{};
  return fstat(file, &facts) == 0 && all_mapped(bytes, [&](const Mapped& each) {
           return each.device == facts.st_dev && each.inode == facts.st_ino &&
                  each.offset - each.from == offset - reinterpret_cast<std::uintptr_t>(bytes.data());
         });
}

}  // namespace tagwire::rma
