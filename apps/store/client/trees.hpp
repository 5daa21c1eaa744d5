// The commands on many objects: a tree's put, get and removal, and the comparison and repair of mirrors.
#pragma once

#include "apps/store/client/objects.hpp"

namespace tagwire::store {

// Files and symbolic links. Folders are not counted.
struct Totals {
  std::uint64_t objects = 0;  // that were moved or removed
  std::uint64_t bytes = 0;
  std::uint64_t unchanged = 0;
};

// `prefix` is a valid name, or is empty for the whole store. These throw `Error` if they cannot use `folder`.
Totals put_tree(Mirrors& mirrors, const std::string& folder, const std::string& prefix, Observer& observer);
Totals get_tree(Mirrors& mirrors, const Catalog& catalog, const std::string& prefix,
                const std::string& folder, Observer& observer);
Totals remove_tree(Mirrors& mirrors, const Catalog& catalog, Observer& observer);

// A copy that is not good.
struct Finding {
  std::string_view name;
  const Copies* copies = nullptr;
  Mirror* mirror = nullptr;
  Condition condition{};
  bool repaired = false;
};
// In the order of their names.
std::vector<Finding> compare(const Catalog& catalog);
void repair(Mirrors& mirrors, const Catalog& catalog, std::span<Finding> findings, Observer& observer);

}  // namespace tagwire::store
