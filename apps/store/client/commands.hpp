// The commands that change or restore what is within a catalog's prefix.
#pragma once

#include "apps/store/client/catalog.hpp"

namespace tagwire::store {

// Folders are not counted.
struct Totals {
  std::uint64_t objects = 0;  // that were moved or removed
  std::uint64_t bytes = 0;
  std::uint64_t unchanged = 0;
  std::uint64_t removed = 0;  // by a put
};

// Puts one file or stream under the catalog's prefix. A mirror that refuses it fails. Returns its size, or
// throws `Error` if it cannot be read. `path` is for that message.
std::uint64_t put_file(const Catalog& catalog, const File& file, const std::string& path, Observer& observer);

struct TreeOptions {
  // As in rsync: `*` stays within one part, and a pattern that starts with a slash starts at the top.
  std::vector<std::string> exclude;
  bool one_file_system = false;
  bool remove_others = false;
  std::vector<std::uint64_t> stores;  // the identities of the mirrors, whose own folders are left out
};
// These two throw `Error` if they cannot use `folder`.
Totals put_tree(const Catalog& catalog, const std::string& folder, const TreeOptions& options,
                Observer& observer);
Totals get_tree(const Catalog& catalog, const std::string& folder, Observer& observer);

// Removes these names or flags, which are in order, from every mirror.
void remove(const Catalog& catalog, const std::vector<std::string_view>& names, Observer& observer);
// Those of them that are no folders.
std::size_t count_objects(const Catalog& catalog, const std::vector<std::string_view>& names);
// All that there is to remove within the prefix.
std::vector<std::string_view> existing(const Catalog& catalog);

// A copy that is not good.
struct Finding {
  std::string_view name;
  Mirror* mirror = nullptr;
  Condition condition{};
  bool repaired = false;
};
// In the order of their names.
std::vector<Finding> compare(const Catalog& catalog);
// The catalog must have been made with `kCheck`.
void repair(const Catalog& catalog, std::span<Finding> findings, Observer& observer);

}  // namespace tagwire::store
