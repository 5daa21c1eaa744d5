// Follows names below a folder one part at a time, and never through a symbolic link.
#pragma once

#include <sys/stat.h>

#include <string>
#include <vector>

#include "apps/store/file.hpp"

namespace tagwire::store {

inline constexpr int kFolderFlags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
// A FIFO that has taken the place of a file must not block the call.
inline constexpr int kFileFlags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;

// So a name with no empty, `.` or `..` part reaches nothing outside that folder. The cursor keeps the folders
// of the last name open, since the next name in a tree shares most of them.
class PathCursor {
 public:
  explicit PathCursor(const File& root) : root_(root.get()) {}

  // Goes to the folder that holds the name. On failure the leaf is the part that was in the way, and `errno`
  // has the cause, which is ELOOP for a link.
  [[nodiscard]] bool seek(std::string_view name, bool create) {
    std::size_t depth = 0;
    for (std::size_t slash = 0; (slash = name.find('/')) != std::string_view::npos; ++depth) {
      const std::string_view part = name.substr(0, slash);
      name.remove_prefix(slash + 1);
      if (depth < levels_.size() && levels_[depth].name == part) continue;
      levels_.resize(depth);
      leaf_ = part;
      if (!enter(leaf_, create)) return false;
    }
    levels_.resize(depth);
    leaf_ = name;
    return true;
  }

  [[nodiscard]] int parent() const { return levels_.empty() ? root_ : levels_.back().folder.get(); }
  [[nodiscard]] const char* leaf() const { return leaf_.c_str(); }
  // A path to the leaf for a library that takes no descriptor. It leads through no other name.
  [[nodiscard]] std::string path() const { return path_of(parent()) + '/' + leaf_; }
  // Closes the folders, which somebody may have moved or deleted since.
  void forget() { levels_.clear(); }
  // Steps out of the parent, which becomes the leaf. False at the root.
  bool leave() {
    if (levels_.empty()) return false;
    leaf_ = levels_.back().name;
    levels_.pop_back();
    return true;
  }

 private:
  struct Level {
    File folder;
    std::string name;
  };

  bool enter(std::string part, bool create) {
    File folder(openat(parent(), part.c_str(), kFolderFlags));
    if (!folder && errno == ENOENT && create &&
        (mkdirat(parent(), part.c_str(), 0777) == 0 || errno == EEXIST))
      folder = File(openat(parent(), part.c_str(), kFolderFlags));
    if (folder) {
      levels_.push_back({std::move(folder), std::move(part)});
      return true;
    }
    struct stat facts{};
    if (errno == ENOTDIR && fstatat(parent(), part.c_str(), &facts, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISLNK(facts.st_mode))
      errno = ELOOP;
    return false;
  }

  int root_;
  std::vector<Level> levels_;
  std::string leaf_;
};

}  // namespace tagwire::store
