// What a server knows of one name, as its index stores it.
#pragma once

#include <algorithm>

#include "apps/store/protocol.hpp"
#include "apps/store/version.hpp"

namespace tagwire::store {

// A version, and where its bytes are. Versions with the same bytes share a file.
struct Copy {
  static constexpr std::uint64_t kNoFile = 0;
  static constexpr std::uint64_t kAtName = 1;

  Version version;
  std::uint64_t file = kNoFile;  // or the number of a file in the store's own folder
  std::int64_t modified = 0;     // that file's time, by which an edit shows
  std::int64_t arrived = 0;      // of two sides of a conflict, this server offers the later first

  static void fields(auto& self, auto& code) { code(self.version, self.file, self.modified, self.arrived); }
};

struct Entry {
  History replaced;
  std::vector<Copy> copies;
  std::int64_t removed = 0;  // when, if there are no copies

  static void fields(auto& self, auto& code) { code(self.replaced, self.copies, self.removed); }

  [[nodiscard]] bool is_known() const { return !copies.empty() || removed != 0; }
  [[nodiscard]] bool has_file(std::uint64_t file) const {
    return std::ranges::any_of(
        copies, [file](const Copy& copy) { return copy.file == file && !copy.version.has(Version::kLost); });
  }
  // As when `cp -r` has given the file a new time. Only its checksum can tell.
  [[nodiscard]] bool may_be_a_lost_version(const Copy& stray) const {
    return stray.version.has(Version::kStray) && std::ranges::any_of(copies, [&](const Copy& copy) {
             return copy.version.has(Version::kLost) && copy.file == Copy::kAtName &&
                    copy.version.facts.size == stray.version.facts.size;
           });
  }
  [[nodiscard]] bool is_folder() const {
    return std::ranges::any_of(copies, [](const Copy& copy) { return copy.version.facts.is_folder(); });
  }
};

// Throws the `Fault` for `errno` unless a call has succeeded.
inline void check(bool succeeded, Problem otherwise = Problem::disk) {
  if (succeeded) return;
  switch (errno) {
    case ENAMETOOLONG: throw Fault{Problem::bad_name};
    case ELOOP: throw Fault{Problem::symlink};
    case ENOTDIR: throw Fault{Problem::not_a_file};
    default: throw Fault::from_errno(otherwise);
  }
}

}  // namespace tagwire::store
