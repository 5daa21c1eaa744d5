// Reads and sets what a file has beside its bytes, through libarchive.
#pragma once

#include <memory>

#include "apps/store/file.hpp"
#include "apps/store/version.hpp"

struct archive;  // NOLINT(readability-identifier-naming): libarchive's name

namespace tagwire::store {

using Archive = std::unique_ptr<archive, int (*)(archive*)>;

// What `stat` tells of a file in a tree. Owners are numbers.
Facts tree_facts(const struct stat& file);

class FactReader {
 public:
  FactReader();

  // Adds the ACLs and extended attributes to `tree_facts`. `file` need be open only for a plain file or a
  // folder. Throws `Error`.
  Facts read(const std::string& path, const File& file, const struct stat& found);
  // Of the symbolic link that was read last.
  [[nodiscard]] const std::string& target() const { return target_; }

 private:
  Archive reader_;
  std::string target_;
};

// ACLs are read and set as Linux stores them, since libarchive turns ids from 2^31 up into 0. Each call
// throws `Error`. The last part of a path is never followed.
class FactWriter {
 public:
  FactWriter();

  // Creates a file of any kind, or takes a folder that exists. `target` is for a symbolic link.
  void begin(const std::string& path, const Facts& facts, const std::string& target = "");
  void write(std::span<const std::byte> bytes, std::uint64_t offset);
  // Sets the rest. Returns what it could not set, in words; nobody gains access by that.
  [[nodiscard]] std::vector<std::string> end();
  // Closes a file that is not to be ended.
  void abandon();

 private:
  void open();

  Archive writer_;
  std::string path_;
  Facts facts_;
};

// The permissions for a file that has not got its original's group. Members of either group may now be
// others.
constexpr mode_t for_another_group(mode_t mode) {
  const mode_t shared = mode & (mode >> 3) & 07;
  return (mode & ~mode_t{S_ISGID | 077}) | (shared << 3) | shared;
}

}  // namespace tagwire::store
