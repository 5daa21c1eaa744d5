// Goes through the names in a store, one at a time.
#pragma once

#include <dirent.h>

#include "apps/store/server/folder.hpp"

namespace tagwire::store {

// It gives the objects, the folders that came in trees, and then the removals. Each call throws a `Fault`.
class Listing {
 public:
  struct Item {
    std::string name;
    Folder::Entry entry;  // it has facts, or is a folder that cannot be read
  };

  // `prefix` is a valid name, or is empty for the whole store.
  Listing(const Folder& folder, const std::string& prefix, bool one_object)
      : folder_(folder),
        cursor_(folder.root()),
        below_(prefix.empty() ? "" : prefix + '/'),
        last_removal_(below_) {
    if (prefix.empty()) {
      enter(folder.root(), "");
      return;
    }
    Folder::Entry entry = folder.find(cursor_, prefix);
    if (S_ISLNK(entry.mode_on_disk)) throw Fault{Problem::symlink};
    if (!one_object && S_ISDIR(entry.mode_on_disk)) {
      if (entry.unreadable) throw Fault(entry.unreadable);
      enter(entry.file, below_);
    }
    if (entry.facts) first_ = {prefix, std::move(entry)};
    removals_done_ = one_object;
  }

  std::optional<Item> next() {
    if (first_) return std::exchange(first_, std::nullopt);
    while (!levels_.empty()) {
      DIR* const folder = levels_.back().folder.get();
      errno = 0;
      const dirent* found = readdir(folder);
      if (found == nullptr) {
        check(errno == 0 || errno == ENOENT);
        levels_.pop_back();
        continue;
      }
      Item item{levels_.back().prefix + found->d_name, {}};
      if (!valid_name(item.name)) continue;
      item.entry = folder_.inspect(dirfd(folder), found->d_name, item.name);
      if (S_ISDIR(item.entry.mode_on_disk)) {
        if (item.entry.unreadable && item.name != "lost+found") return item;
        if (!item.entry.unreadable) enter(item.entry.file, item.name + '/');
      }
      if (item.entry.facts && !item.entry.facts->removed()) return item;
    }
    return next_removal();
  }

 private:
  struct Level {
    std::unique_ptr<DIR, int (*)(DIR*)> folder;
    std::string prefix;
  };

  void enter(const File& folder, std::string prefix) {
    const int descriptor = openat(folder.get(), ".", kFolderFlags);
    if (descriptor < 0 && errno == ENOENT) return;
    DIR* const entries = descriptor >= 0 ? fdopendir(descriptor) : nullptr;
    if (entries == nullptr) {
      const File unused(descriptor);
      throw Fault::from_errno(Problem::disk);
    }
    levels_.push_back({{entries, closedir}, std::move(prefix)});
  }

  // A name that has been put again comes a second time here, with a lower version.
  std::optional<Item> next_removal() {
    const auto removal = removals_done_ ? std::nullopt : folder_.removals().after(last_removal_);
    if (!removal || !removal->first.starts_with(below_)) return std::nullopt;
    last_removal_ = removal->first;
    return Item{removal->first, {.facts = Facts{.version = removal->second}}};
  }

  const Folder& folder_;
  PathCursor cursor_;
  std::string below_;
  std::optional<Item> first_;
  std::vector<Level> levels_;
  std::string last_removal_;
  bool removals_done_ = false;
};

}  // namespace tagwire::store
