// Remembers which names were removed, so that a repair does not bring them back from another mirror.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "apps/store/file.hpp"

namespace tagwire::store {

// They are in memory, and in a log in the store's own folder. An entry there is the version and the name's
// length in decimal, each followed by a space, and then the name and a zero byte. Any thread may call it.
class Removals {
 public:
  using Entry = std::pair<std::string, std::int64_t>;  // a name, and the version of its removal

  // Past this many, the oldest quarter is forgotten.
  static constexpr std::size_t kMost = 1'000'000;

  // False if there is a log that cannot be read, with the cause in `errno`.
  [[nodiscard]] bool load(const File& own_folder);
  // Returns once they are durable, or throws a `Fault`. A full disk must not fail a removal, so there they
  // stay in memory until a later call finds room.
  void add(const std::vector<Entry>& entries);

  [[nodiscard]] std::optional<std::int64_t> version_of(std::string_view name) const;
  // The first in the order of names that comes after this one.
  [[nodiscard]] std::optional<Entry> after(std::string_view name) const;

 private:
  void rewrite();

  int own_folder_ = -1;
  mutable std::mutex mutex_;  // for `versions_`, and never held over I/O
  std::map<std::string, std::int64_t, std::less<>> versions_;
  std::mutex log_mutex_;  // whoever changes `versions_` holds this too
  std::uint64_t log_size_ = 0;
  std::size_t log_entries_ = 0;
  bool log_is_behind_ = false;
};

}  // namespace tagwire::store
