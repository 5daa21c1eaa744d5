// Removes names from every mirror.
#include "apps/store/client/commands.hpp"

namespace tagwire::store {

std::vector<std::string_view> existing(const Catalog& catalog) {
  std::vector<std::string_view> names;
  // Flags are first, and so are removed last.
  for (const Catalog::Names* all : {&catalog.flags(), &catalog.names()}) {
    for (const auto& [name, copies] : *all) {
      if (copies.exists_anywhere() && is_within(name, catalog.prefix())) names.push_back(name);
    }
  }
  return names;
}

// What is in a folder goes before the folder. A mirror that lacks a name records its removal all the same.
void remove(const Catalog& catalog, const std::vector<std::string_view>& names, Observer& observer) {
  std::vector<Record> removals;
  for (const std::string_view name : std::views::reverse(names)) removals.push_back(catalog.removal_of(name));
  change_all(catalog.mirrors(), removals, observer);
}

std::size_t count_objects(const Catalog& catalog, const std::vector<std::string_view>& names) {
  return std::ranges::count_if(names,
                               [&](std::string_view name) { return catalog.find(name)->has_any_file(); });
}

}  // namespace tagwire::store
