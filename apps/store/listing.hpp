// Lists a store's objects, one buffer at a time.
#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include <cstring>

#include "apps/store/folder.hpp"

namespace tagwire::store {

// Each entry is the size in decimal, a space, the name and a zero byte.
class Listing {
 public:
  static constexpr std::size_t kMaxEntry = kMaxName + 22;

  explicit Listing(const Folder& folder) { enter(folder.root().get(), ".", ""); }

  [[nodiscard]] bool done() const { return levels_.empty(); }

  // Returns how much it wrote. Throws a `Fault`.
  std::size_t fill(std::span<std::byte> out) {
    std::size_t size = 0;
    while (!done() && out.size() - size >= kMaxEntry) {
      DIR* const folder = levels_.back().folder.get();
      errno = 0;
      const dirent* entry = readdir(folder);
      if (entry == nullptr) {
        if (errno != 0 && errno != ENOENT) throw Fault::from_errno(Problem::disk);
        levels_.pop_back();
        continue;
      }
      const std::string name = levels_.back().prefix + entry->d_name;
      struct stat facts{};
      if (!valid_name(name) || fstatat(dirfd(folder), entry->d_name, &facts, AT_SYMLINK_NOFOLLOW) != 0)
        continue;
      if (S_ISDIR(facts.st_mode)) enter(dirfd(folder), entry->d_name, name + '/');
      if (!S_ISREG(facts.st_mode)) continue;
      const std::string line = std::to_string(facts.st_size) + ' ' + name;
      std::memcpy(&out[size], line.c_str(), line.size() + 1);
      size += line.size() + 1;
    }
    return size;
  }

 private:
  struct Level {
    std::unique_ptr<DIR, int (*)(DIR*)> folder;
    std::string prefix;
  };

  // One that has gone, or that is closed to us as `lost+found` is, has no objects.
  void enter(int parent, const char* name, std::string prefix) {
    const int descriptor = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0 && (errno == ENOENT || errno == EACCES)) return;
    DIR* const folder = descriptor >= 0 ? fdopendir(descriptor) : nullptr;
    if (folder == nullptr) {
      const File unused(descriptor);
      throw Fault::from_errno(Problem::disk);
    }
    levels_.push_back({{folder, closedir}, std::move(prefix)});
  }

  std::vector<Level> levels_;
};

}  // namespace tagwire::store
