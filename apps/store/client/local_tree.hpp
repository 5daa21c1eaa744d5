// Finds what a local tree has to be put.
#pragma once

#include "apps/store/client/archive.hpp"
#include "apps/store/client/commands.hpp"
#include "apps/store/path_cursor.hpp"

namespace tagwire::store {

// libarchive's own walk is not used. It opens every device and FIFO to read its attributes, and it ends at
// the first mount point that it may not open.
class LocalTree {
 public:
  struct Item {
    std::string name;  // in the store
    Facts facts;       // as far as `stat` tells them
    std::uint64_t data_bytes = 0;
  };

  // Throws `Error` if it cannot read the folder.
  LocalTree(const std::string& folder, const std::string& prefix, const TreeOptions& options,
            Observer& observer);

  // In the order of their names, so a folder comes before what is in it.
  [[nodiscard]] const std::vector<Item>& items() const { return items_; }
  [[nodiscard]] const Item* find(std::string_view name) const;
  [[nodiscard]] bool has_folder(std::string_view name) const;
  // Whether the tree is known to lack a name. What was left out or could not be read may be there.
  [[nodiscard]] bool lacks(std::string_view name);

  // Goes to a name. A folder may have become a link since the walk, and is not followed.
  [[nodiscard]] bool seek(std::string_view name);
  [[nodiscard]] const PathCursor& cursor() const { return cursor_; }
  // Reports an error, or only warns of a file that has gone.
  void unreadable(std::string_view name, int error);
  void unreadable(std::string_view name, const std::string& cause);

 private:
  [[nodiscard]] std::string_view inside(std::string_view name) const;
  [[nodiscard]] std::string path_to(std::string_view name) const;
  [[nodiscard]] bool stops_at(int parent, const std::string& leaf, const std::string& name);
  [[nodiscard]] bool is_excluded(std::string_view name);
  [[nodiscard]] bool is_a_mirror(int parent, const std::string& leaf, const std::string& name);
  void add(const std::string& name, const struct stat& found);

  std::string folder_;
  std::string prefix_;
  const TreeOptions& options_;
  std::vector<bool> matched_;  // for each pattern
  Observer& observer_;
  File root_;
  PathCursor cursor_;
  std::vector<Item> items_;
  std::vector<std::string> not_entered_;
};

}  // namespace tagwire::store
