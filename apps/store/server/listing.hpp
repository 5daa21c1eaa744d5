// Goes through the names within a prefix, one at a time.
#pragma once

#include "apps/store/server/folder.hpp"
#include "apps/store/walk.hpp"

namespace tagwire::store {

// First come the prefix and the flags above it, then the files that the index lacks, and then the index. A
// walk can miss a file that is being replaced, but such a file is in the index by then. A name may come
// twice.
class Listing {
 public:
  // A folder that cannot be read, and may hide files.
  struct Closed {
    std::string name;
    Fault fault;
  };

  // `prefix` is a valid name, or is empty for the whole store. Call it with the folder's lock.
  Listing(Folder& folder, const std::string& prefix, bool one_object)
      : folder_(folder), below_(prefix.empty() ? "" : prefix + '/'), from_(below_), in_index_(!one_object) {
    mode_t mode = S_IFDIR;
    if (!prefix.empty()) {
      mode = folder.find(prefix).at_name.st_mode;
      first_.push_back(prefix);
    }
    if (S_ISLNK(mode)) throw Fault{Problem::symlink};
    if (one_object) return;
    for (std::string_view above = prefix; !above.empty();)
      first_.push_back(flag_of(above = parent_of(above)));
    if (!S_ISDIR(mode)) return;
    PathCursor cursor(folder.home().root);
    check(cursor.seek(below_ + '.', /*create=*/false) && walk_.enter(cursor.parent(), ".", prefix));
  }

  [[nodiscard]] bool done() const { return first_.empty() && !walking_ && !in_index_; }

  // Does a little work, which may not have found a name. Call it with the folder's lock. Throws `Closed` too.
  std::optional<std::string> step() {
    if (!first_.empty()) {
      std::string name = std::move(first_.back());
      first_.pop_back();
      return name;
    }
    if (walking_) {
      const std::optional<Walk::Item> item = walk_.next();
      walking_ = item.has_value();
      if (!item || !valid_name(item->name)) return std::nullopt;
      if (item->is_folder && !walk_.enter(*item) && errno != ENOENT && errno != ENOTDIR &&
          item->name != "lost+found")
        throw Closed{item->name, Fault::from_errno(Problem::disk)};
      return folder_.index().has(item->name) ? std::nullopt : std::optional(item->name);
    }
    std::optional<std::string> name = folder_.index().first_from(from_);
    in_index_ = in_index_ && name && name->starts_with(below_);
    if (!in_index_) return std::nullopt;
    from_ = *name + '\0';
    return name;
  }

 private:
  Folder& folder_;
  std::string below_;
  std::vector<std::string> first_;
  Walk walk_;
  bool walking_ = true;
  std::string from_;
  bool in_index_;
};

}  // namespace tagwire::store
