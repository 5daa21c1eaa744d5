// What all the mirrors have under a prefix, and which of their copies are right.
#pragma once

#include "apps/store/client/mirrors.hpp"

namespace tagwire::store {

// How one mirror's copy of a name compares with the newest.
enum class Condition : std::uint8_t {
  good,
  missing,
  stale,
  damaged,
  removed,   // it still has what was removed on another
  conflict,  // it differs, and only a person can tell which copy is right
};
std::string_view name_of(Condition condition);
// The cause and the cure.
std::string explain(Condition condition);

// The copies of one name.
class Copies {
 public:
  explicit Copies(std::size_t mirrors) : copies_(mirrors) {}

  [[nodiscard]] const std::optional<Facts>& on(const Mirror& mirror) const { return copies_[mirror.index]; }
  // It may be a removal.
  [[nodiscard]] const Facts& newest() const { return newest_; }
  // A change with a higher one is the newest on every mirror.
  [[nodiscard]] std::int64_t highest_version() const { return highest_version_; }
  [[nodiscard]] bool exists_anywhere() const;
  [[nodiscard]] Condition condition(const Mirror& mirror) const;
  // Those of the group that may have the newest version, with the best first.
  [[nodiscard]] Group sources(const Group& group) const;

 private:
  friend class Catalog;
  bool choose_newest(const Group& group);

  std::vector<std::optional<Facts>> copies_;  // by mirror
  Facts newest_;
  std::int64_t highest_version_ = 0;
};

class Catalog {
 public:
  // Asks all the working mirrors. `flags` are those of a listing's record.
  Catalog(Mirrors& mirrors, const std::string& prefix, std::uint16_t flags = 0);

  // Those that have given a whole listing.
  [[nodiscard]] const Group& mirrors() const { return mirrors_; }
  // Each name is valid, and is within the prefix.
  [[nodiscard]] const std::map<std::string, Copies, std::less<>>& names() const { return names_; }
  [[nodiscard]] const Copies* find(std::string_view name) const;
  // For a change of the name: the time, or more if a copy is from a clock that was ahead.
  [[nodiscard]] std::int64_t next_version(std::string_view name) const;
  // Gives one warning for each mirror that is not up to date.
  void warn_of_differences(Observer& observer) const;

 private:
  Group mirrors_;
  std::map<std::string, Copies, std::less<>> names_;
};

}  // namespace tagwire::store
