// The folder in which a server keeps its objects as plain files.
#pragma once

#include <atomic>
#include <condition_variable>
#include <list>

#include "apps/store/path_cursor.hpp"
#include "apps/store/record.hpp"
#include "apps/store/server/removals.hpp"

namespace tagwire::store {

class Commit;

// Throws the `Fault` for `errno` unless a call has succeeded.
void check(bool succeeded, Problem otherwise = Problem::disk);

// Any thread may call it, and every call may block. Those that can fail throw a `Fault`.
class Folder {
 public:
  // Creates it if need be, takes it for this process, and clears the drafts of an earlier one. Throws
  // `Error`.
  explicit Folder(const std::string& path);

  // What has a name.
  struct Entry {
    // Of the object, of a folder that came in a tree, or else of the name's last removal.
    std::optional<Facts> facts;
    mode_t mode_on_disk = 0;  // 0 if nothing is there
    File file;                // if it is a file or a folder, and can be read
    Fault unreadable;

    [[nodiscard]] bool is_object() const { return S_ISREG(mode_on_disk); }
  };
  // `cursor` starts at `root()`. It is left at the name, if anything is there.
  [[nodiscard]] Entry find(PathCursor& cursor, std::string_view name) const;
  // The same for a name whose folder is open.
  [[nodiscard]] Entry inspect(int parent, const char* leaf, std::string_view name) const;

  [[nodiscard]] const File& root() const { return root_; }
  [[nodiscard]] const Removals& removals() const { return removals_; }
  [[nodiscard]] bool has_attributes() const { return has_attributes_; }

 private:
  friend class Commit;

  [[nodiscard]] Entry absent(std::string_view name) const;

  File root_;
  File own_;
  mode_t umask_;
  bool has_attributes_ = false;
  Removals removals_;
  std::atomic<std::uint64_t> last_draft_{0};
  std::mutex names_;  // held while names change, and never over a flush
  std::condition_variable commit_ended_;
  std::list<Commit*> commits_;  // in the order in which they were sealed
};

}  // namespace tagwire::store
