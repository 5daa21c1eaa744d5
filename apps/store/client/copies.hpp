// The copies of one name on all the mirrors: which versions count, and what is wrong with each mirror's.
#pragma once

#include "apps/store/client/mirrors.hpp"

namespace tagwire::store {

enum class Condition : std::uint8_t {
  good,
  missing,
  stale,
  damaged,
  removed,    // it still has what was removed on another
  conflict,   // only a person can tell which version is right
  unchecked,  // it is a stray
};
std::string_view name_of(Condition condition);
// The cause and the cure.
std::string explain(Condition condition);

class Copies {
 public:
  // Versions that nothing has replaced, and that are alike. The first speaks for them.
  using Side = std::vector<const Version*>;

  enum class Conflict : std::uint8_t {
    none,
    versions,  // there are several sides, which every mirror can hold
    removal,   // one mirror has removed it, and nothing tells whether another's copy came before that
    shape,     // it is both a file and a folder
  };

  struct Source {
    Mirror* mirror = nullptr;
    std::uint64_t id = 0;
  };

  explicit Copies(std::size_t mirrors) : holdings_(mirrors) {}

  // The mirror's own preference comes first.
  [[nodiscard]] const std::vector<Version>& on(const Mirror& mirror) const {
    return holdings_[mirror.index()].versions;
  }
  // What all of them together know to be replaced, and whether this one knows as much.
  [[nodiscard]] const History& replaced() const { return replaced_; }
  [[nodiscard]] bool is_informed(const Mirror& mirror) const { return holdings_[mirror.index()].informed; }
  [[nodiscard]] std::int64_t removed_at() const;

  [[nodiscard]] std::vector<Side> sides() const;
  // What a get gives, or null.
  [[nodiscard]] const Version* chosen() const { return chosen_; }
  [[nodiscard]] Conflict conflict() const { return conflict_; }
  [[nodiscard]] bool exists_anywhere() const;
  [[nodiscard]] bool has_any_file() const;
  [[nodiscard]] bool has_live(bool folder) const;
  // False if its file has been deleted or overwritten on every mirror.
  [[nodiscard]] bool is_somewhere(const Version& version) const;

  [[nodiscard]] Condition condition(const Mirror& mirror) const;
  // The mirror's best copy that may have the bytes of this version, or null.
  [[nodiscard]] const Version* bytes_on(const Mirror& mirror, const Version& version) const;
  // With the best first.
  [[nodiscard]] std::vector<Source> sources(const Version& version, const Group& group) const;

  // For a change that replaces all that has been seen.
  [[nodiscard]] History all_seen() const;

 private:
  friend class Catalog;

  struct Holding {
    std::vector<Version> versions;
    History replaced;  // until `resolve`
    std::int64_t removed = 0;
    bool informed = false;
  };

  void resolve();
  [[nodiscard]] auto all_versions() const;
  [[nodiscard]] Condition condition(const Mirror& mirror, const Side& side) const;

  std::vector<Holding> holdings_;  // by mirror
  History replaced_;
  const Version* chosen_ = nullptr;
  Conflict conflict_ = Conflict::none;
};

inline std::string id_text(const Version& version) { return identity_text(version.id); }

}  // namespace tagwire::store
