// Merges the mirrors' histories of a name, sorts what is left into sides, and judges each mirror by them.
#include "apps/store/client/copies.hpp"

#include <ranges>
#include <set>

#include <fmt/format.h>

namespace tagwire::store {
namespace {

constexpr std::string_view kRepairCure = "run `tagwire store verify --repair`";

bool is_stray(const Version* version) { return version->has(Version::kStray); }

// Until a stray has been read, its size is all there is to go by.
bool may_have_same_bytes(const Version& one, const Version& other) {
  if (one.has_checksum() && other.has_checksum()) return one.facts.has_bytes_of(other.facts);
  return one.facts.is_folder() == other.facts.is_folder() && one.facts.size == other.facts.size;
}

bool are_alike(const Version& one, const Version& other) {
  return is_stray(&one) || is_stray(&other) ? may_have_same_bytes(one, other)
                                            : one.facts.is_like(other.facts);
}

// Lower is better.
int flaws_of(const Version& copy) { return (copy.is_sound() ? 0 : 2) + (is_stray(&copy) ? 1 : 0); }

}  // namespace

std::string_view name_of(Condition condition) {
  constexpr std::array kNames{"good", "missing", "stale", "damaged", "removed", "conflict", "unchecked"};
  return kNames[static_cast<std::size_t>(condition)];
}

std::string explain(Condition condition) {
  switch (condition) {
    case Condition::good: return "its copy is good";
    case Condition::missing: return fmt::format("it has no such object; {}", kRepairCure);
    case Condition::stale: return fmt::format("it has an older version; {}", kRepairCure);
    case Condition::damaged: return explain(Fault{Problem::damaged});
    case Condition::removed: return fmt::format("it has a copy of what was removed; {}", kRepairCure);
    case Condition::unchecked: return fmt::format("its copy has no checksum; {}", kRepairCure);
    case Condition::conflict: break;
  }
  return "it was changed twice, and neither change knew of the other; put the right contents, or remove it";
}

auto Copies::all_versions() const {
  std::vector<const Version*> all;
  for (const Holding& holding : holdings_) {
    for (const Version& version : holding.versions) all.push_back(&version);
  }
  return all;
}

// Where the mirrors leave a choice, times make it. They decide only what a get gives, and delete nothing.
void Copies::resolve() {
  for (const Holding& holding : holdings_) replaced_.add(holding.replaced);
  const auto all = all_versions();
  // A version that is covered by one of its stamps is replaced under the others too.
  for (const Version* version : all) {
    const auto is_covered_copy = [&](const Version* other) {
      return other->id == version->id && replaced_.covers(*other);
    };
    if (!replaced_.covers(*version) && std::ranges::any_of(all, is_covered_copy))
      replaced_.add_id_of(*version);
  }
  replaced_.trim(History::kMostSent / 2);
  const std::int64_t removed = removed_at();
  for (Holding& holding : holdings_) {
    const bool knows_name = removed == 0 || holding.removed != 0 || !holding.versions.empty();
    holding.informed = std::exchange(holding.replaced, {}).includes(replaced_) && knows_name;
  }

  const std::vector<Side> live = sides();
  if (live.empty()) return;
  const auto is_preferred = [this](const Version* version) {
    return std::ranges::any_of(holdings_, [&](const Holding& holding) {
      const auto first = std::ranges::find_if(holding.versions,
                                              [&](const Version& each) { return !replaced_.covers(each); });
      return first != holding.versions.end() && first->id == version->id;
    });
  };
  chosen_ = std::ranges::max(live, {}, [&](const Side& side) {
              return std::tuple(is_somewhere(*side[0]), !is_stray(side[0]), side[0]->stamp.writer != 0,
                                std::ranges::any_of(side, is_preferred), side[0]->time);
            }).front();

  // A file that was overwritten on its only server is no conflict: all that is left is the stray.
  const auto present =
      std::ranges::count_if(live, [this](const Side& side) { return is_somewhere(*side[0]); });
  if (live.size() > 1 && (present > 1 || !is_stray(chosen_))) conflict_ = Conflict::versions;
  if (has_live(/*folder=*/true) && has_live(/*folder=*/false)) conflict_ = Conflict::shape;
  // A put wins over a removal that had not seen it. But a stray, a copy of an earlier format, or one from
  // before all that the history remembers, may be a leftover.
  const auto may_be_leftover = [&](const Version* version) {
    return replaced_.covers(*version) || replaced_.may_have_forgotten(*version) ||
           (version->stamp.writer == 0 && (is_stray(version) || version->time < removed));
  };
  if (removed == 0 || !std::ranges::all_of(all, may_be_leftover)) return;
  conflict_ = Conflict::removal;
  if (chosen_->time < removed) chosen_ = nullptr;
}

std::int64_t Copies::removed_at() const {
  return std::ranges::max_element(holdings_, {}, &Holding::removed)->removed;
}

std::vector<Copies::Side> Copies::sides() const {
  const auto rank = [](const Version* version) {
    return std::tuple(!is_stray(version), version->has_checksum(), version->time);
  };
  std::vector<const Version*> all;
  for (const Version* version : all_versions()) {
    if (!replaced_.covers(*version))
      all.insert(std::ranges::upper_bound(all, rank(version), std::greater(), rank), version);
  }
  std::vector<Side> sides;
  for (const Version* version : all) {
    const auto side =
        std::ranges::find_if(sides, [&](const Side& each) { return are_alike(*each[0], *version); });
    if (side == sides.end()) {
      sides.push_back({version});
    } else if (std::ranges::find(*side, version->id, &Version::id) == side->end()) {
      side->push_back(version);
    }
  }
  return sides;
}

bool Copies::exists_anywhere() const { return !all_versions().empty(); }

bool Copies::has_any_file() const {
  return std::ranges::any_of(all_versions(),
                             [](const Version* version) { return !version->facts.is_folder(); });
}

bool Copies::has_live(bool folder) const {
  return std::ranges::any_of(all_versions(), [&](const Version* version) {
    return version->facts.is_folder() == folder && !replaced_.covers(*version);
  });
}

bool Copies::is_somewhere(const Version& version) const {
  return std::ranges::any_of(all_versions(), [&](const Version* copy) {
    return !copy->has(Version::kLost) && may_have_same_bytes(*copy, version);
  });
}

const Version* Copies::bytes_on(const Mirror& mirror, const Version& version) const {
  const Version* best = nullptr;
  for (const Version& copy : on(mirror)) {
    if (copy.has(Version::kLost) || !may_have_same_bytes(copy, version)) continue;
    if (best == nullptr || flaws_of(copy) < flaws_of(*best)) best = &copy;
  }
  return best;
}

std::vector<Copies::Source> Copies::sources(const Version& version, const Group& group) const {
  std::multimap<int, Source> found;
  for (Mirror* mirror : group) {
    if (const Version* copy = bytes_on(*mirror, version))
      found.emplace(flaws_of(*copy), Source{mirror, copy->id});
  }
  std::vector<Source> sources;
  for (const auto& [flaws, source] : found) sources.push_back(source);
  return sources;
}

Condition Copies::condition(const Mirror& mirror) const {
  const bool has_any = !on(mirror).empty();
  const auto has = [&](std::uint16_t flag) {
    return std::ranges::any_of(on(mirror), [flag](const Version& copy) { return copy.has(flag); });
  };
  if (has(Version::kStray) && has(Version::kLost)) return Condition::unchecked;
  if (conflict_ != Conflict::none && has_any) return Condition::conflict;
  if (conflict_ == Conflict::removal || conflict_ == Conflict::shape) return Condition::good;
  if (chosen_ == nullptr) return has_any ? Condition::removed : Condition::good;
  const std::vector<Side> live = sides();
  return condition(mirror, *std::ranges::find(live, chosen_, [](const Side& side) { return side[0]; }));
}

// An older version is as good if nothing in it differs. A file that was put alone has only its put's time.
Condition Copies::condition(const Mirror& mirror, const Side& side) const {
  const Facts& facts = side[0]->facts;
  const Version* const bytes = bytes_on(mirror, *side[0]);
  if (bytes == nullptr) {
    const auto is_lost = [](const Version& copy) { return copy.has(Version::kLost); };
    return std::ranges::all_of(on(mirror), is_lost) ? Condition::missing : Condition::stale;
  }
  if (!bytes->is_sound()) return Condition::damaged;
  if (is_stray(bytes)) return Condition::unchecked;
  const auto is_as_good = [&](const Version& copy) {
    return copy.facts.is_like(facts) && (!replaced_.covers(copy) || copy.facts.modified == facts.modified ||
                                         facts.owner == Facts::kUnknown);
  };
  const auto is_outdated = [&](const Version& copy) { return !are_alike(copy, *side[0]); };
  return std::ranges::any_of(on(mirror), is_as_good) && std::ranges::none_of(on(mirror), is_outdated)
             ? Condition::good
             : Condition::stale;
}

// A stamp speaks only for the store that made it. A version is named too unless all its stamps are known.
History Copies::all_seen() const {
  History seen = replaced_;
  const auto all = all_versions();
  for (const Version* version : all) {
    std::set<std::uint64_t> stampers;
    for (const Version* copy : all) {
      if (copy->id == version->id && copy->has(Version::kOwnStamp)) stampers.insert(copy->stamp.writer);
    }
    if (version->has(Version::kOwnStamp)) seen.add(version->stamp);
    if (!replaced_.covers(*version) && (stampers.empty() || stampers.size() < version->copies))
      seen.add_id_of(*version);
  }
  seen.trim(History::kMostSent - 8);
  return seen;
}

}  // namespace tagwire::store
