// What all the mirrors have under a prefix.
#pragma once

#include <ranges>

#include "apps/store/client/copies.hpp"

namespace tagwire::store {

class Catalog {
 public:
  using Names = std::map<std::string, Copies, std::less<>>;

  // Asks those of the mirrors that work. `flags` are those of a listing's record.
  Catalog(const Group& all, const std::string& prefix, Observer& observer, std::uint16_t flags = 0);

  [[nodiscard]] const std::string& prefix() const { return prefix_; }
  // Those that have given a whole listing.
  [[nodiscard]] const Group& mirrors() const { return mirrors_; }
  // Each name is valid, and is within the prefix.
  [[nodiscard]] const Names& names() const { return names_; }
  [[nodiscard]] std::ranges::subrange<Names::const_iterator> below(const std::string& folder) const;
  // Those within the prefix, and those above it.
  [[nodiscard]] const Names& flags() const { return flags_; }
  [[nodiscard]] const Copies* find(std::string_view name) const;
  // For a change that replaces all that has been seen under this name or flag.
  [[nodiscard]] History all_seen(std::string_view name) const;
  // The record that removes all that.
  [[nodiscard]] Record removal_of(std::string_view name) const;

  // Nothing if no `put -r` has had this very prefix.
  [[nodiscard]] std::optional<bool> is_finished(std::string_view prefix) const;
  // The prefix of a `put -r` that has not ended well, and that bears on these names.
  [[nodiscard]] std::optional<std::string_view> unfinished_tree() const;
  void warn_of_conflicts(Observer& observer) const;
  // Of those, and of mirrors that are not up to date.
  void warn_of_differences(Observer& observer) const;

 private:
  void take(Mirror& mirror, const Record& record, bool continues);
  void find_shape_conflicts();

  std::string prefix_;
  std::size_t mirror_count_ = 0;
  Group mirrors_;
  Names names_;
  Names flags_;
};

// What to tell a user about a conflict.
std::string conflict_text(const Copies& copies);
// The same for a `put -r` that has not ended well.
std::string unfinished_text(std::string_view prefix);

}  // namespace tagwire::store
