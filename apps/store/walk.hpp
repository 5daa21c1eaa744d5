// Goes through the names below a folder, one at a time and never through a symbolic link.
#pragma once

#include <dirent.h>

#include <algorithm>

#include "apps/store/path_cursor.hpp"

namespace tagwire::store {

// A folder's names come in order. What is in a folder comes right after it, if the caller enters it.
class Walk {
 public:
  struct Item {
    int parent = -1;
    std::string leaf;
    std::string name;
    bool is_folder = false;
  };

  // Its names get `name` and a slash in front, unless that is empty. A failure leaves its cause in `errno`.
  [[nodiscard]] bool enter(int parent, const char* leaf, const std::string& name) {
    const int descriptor = openat(parent, leaf, kFolderFlags);
    Level level{{descriptor >= 0 ? fdopendir(descriptor) : nullptr, closedir},
                name.empty() ? "" : name + '/'};
    if (!level.folder) {
      const File unused(descriptor);
      return false;
    }
    for (;;) {
      errno = 0;
      const dirent* const entry = readdir(level.folder.get());
      if (entry == nullptr) break;
      const std::string_view part = entry->d_name;
      if (part != "." && part != "..") level.left.emplace_back(part, entry->d_type);
    }
    if (errno != 0) return false;
    std::ranges::sort(level.left, std::greater());
    levels_.push_back(std::move(level));
    return true;
  }
  [[nodiscard]] bool enter(const Item& item) { return enter(item.parent, item.leaf.c_str(), item.name); }

  std::optional<Item> next() {
    while (!levels_.empty() && levels_.back().left.empty()) levels_.pop_back();
    if (levels_.empty()) return std::nullopt;
    Level& level = levels_.back();
    const auto [leaf, type] = std::move(level.left.back());
    level.left.pop_back();
    Item item{dirfd(level.folder.get()), leaf, level.prefix + leaf, type == DT_DIR};
    if (struct stat found{}; type == DT_UNKNOWN)
      item.is_folder =
          fstatat(item.parent, leaf.c_str(), &found, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(found.st_mode);
    return item;
  }

 private:
  struct Level {
    std::unique_ptr<DIR, int (*)(DIR*)> folder;
    std::string prefix;
    std::vector<std::pair<std::string, unsigned char>> left;  // with the last first
  };

  std::vector<Level> levels_;
};

}  // namespace tagwire::store
