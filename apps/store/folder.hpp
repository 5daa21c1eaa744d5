// Stores objects as files in a folder.
#pragma once

#include <sys/stat.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "apps/store/file.hpp"
#include "apps/store/protocol.hpp"

namespace tagwire::store {

// Any thread may call it, and every call may block. Those that can fail throw a `Fault`.
//
// A name is followed one part at a time, and never through a symbolic link, so nothing outside is reached.
// A put is written to a draft in the store's own folder, which takes the name once it is durable.
class Folder {
 public:
  // Creates it if need be, takes it for this process, and clears the drafts of an earlier one. Throws
  // `Error`.
  explicit Folder(const std::string& path);

  // It is deleted with this, unless it has been published.
  class Draft {
   public:
    explicit Draft(Folder& folder);
    Draft(const Draft&) = delete;
    Draft& operator=(const Draft&) = delete;
    ~Draft();

    void write(std::span<const std::byte> bytes, std::uint64_t offset, bool more_follows) const;
    // Returns once data and name are durable. After a failure the name has its old object.
    // If it is `superseded` by then, it counts as published and replaced.
    void publish(const std::string& name, const std::atomic<bool>& superseded);

   private:
    Folder& folder_;
    std::string name_;
    File file_;
  };

  struct Object {
    File file;
    std::uint64_t size = 0;
  };
  [[nodiscard]] Object open(const std::string& name) const;
  void remove(const std::string& name);
  // Throws if a put of that name is bound to fail. Folders with no object in them make way. Returns the
  // permissions of the object that it would replace.
  std::optional<mode_t> prepare_put(const std::string& name);
  [[nodiscard]] bool in_memory() const;

  [[nodiscard]] const File& root() const { return root_; }

 private:
  // The folders on the way to a name, from the root on, and its last part.
  struct Place {
    std::vector<File> folders;
    std::string leaf;
    [[nodiscard]] int parent() const { return folders.back().get(); }
  };
  [[nodiscard]] Place find(const std::string& name, bool create) const;
  static std::optional<struct stat> object_at(const Place& place);
  static void remove_empty_folders(const Place& place, std::string_view name);

  File root_;
  File drafts_;
  std::atomic<std::uint64_t> last_draft_{0};
  std::mutex names_;  // held while names change, and never over a flush
};

}  // namespace tagwire::store
