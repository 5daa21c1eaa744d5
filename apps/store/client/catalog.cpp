// Merges the mirrors' listings, picks the newest version of each name, and judges the other copies by it.
#include "apps/store/client/catalog.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace tagwire::store {
namespace {

constexpr std::string_view kRepairCure = "run `tagwire store verify --repair`";

bool has_checksum(const Facts& facts) { return facts.has(Facts::kStamped | Facts::kHashed); }

bool same_bytes(const Facts& one, const Facts& other) {
  return has_checksum(one) && has_checksum(other) && one.checksum == other.checksum;
}

// A file that is put by itself gets the time of its put, which is its version too, and says nothing about it.
bool same_time(const Facts& one, const Facts& other) {
  return one.modified == other.modified || (one.modified == one.version && other.modified == other.version);
}

// Two copies with no stamp that were written within a second may come from one put, and one be damaged.
bool written_together(const Facts& one, const Facts& other) {
  return std::abs((one.modified / 1'000'000) - (other.modified / 1'000'000)) < 1000;
}

}  // namespace

std::string_view name_of(Condition condition) {
  constexpr std::array kNames{"good", "missing", "stale", "damaged", "removed", "conflict"};
  return kNames[static_cast<std::size_t>(condition)];
}

std::string explain(Condition condition) {
  switch (condition) {
    case Condition::good: return "its copy is good";
    case Condition::missing: return fmt::format("it has no such object; {}", kRepairCure);
    case Condition::stale: return fmt::format("it has an older version; {}", kRepairCure);
    case Condition::damaged: return explain(Fault{Problem::damaged});
    case Condition::removed: return fmt::format("it has a copy of what was removed; {}", kRepairCure);
    case Condition::conflict: break;
  }
  return "the mirrors differ, and a copy has no checksum or was edited; compare them, and put the right one";
}

// The version of a copy with no stamp is only its file's time, which copying or tampering renews. So such a
// copy never outranks a stamped one.
bool Copies::choose_newest(const Group& group) {
  const auto rank = [](const Facts& facts) {
    return std::tuple(facts.version, !facts.removed(), facts.checksum);
  };
  const Facts* newest = nullptr;
  const Facts* newest_put_or_removal = nullptr;
  for (const Mirror* mirror : group) {
    const std::optional<Facts>& copy = on(*mirror);
    const auto consider = [&](const Facts*& best) {
      if (best == nullptr || rank(*copy) > rank(*best)) best = &*copy;
    };
    if (copy) consider(newest);
    if (copy && (copy->has(Facts::kStamped) || copy->removed())) consider(newest_put_or_removal);
  }
  if (newest == nullptr) return false;
  highest_version_ = newest->version;
  newest_ = newest_put_or_removal != nullptr && !newest_put_or_removal->removed() ? *newest_put_or_removal
                                                                                  : *newest;
  return true;
}

bool Copies::exists_anywhere() const {
  return std::ranges::any_of(copies_,
                             [](const std::optional<Facts>& copy) { return copy && !copy->removed(); });
}

Condition Copies::condition(const Mirror& mirror) const {
  const std::optional<Facts>& copy = on(mirror);
  const bool absent = !copy || copy->removed();
  if (newest_.removed()) return absent || copy->size == kSizeUnknown ? Condition::good : Condition::removed;
  if (absent && mirror.version == kPlainVersion && !S_ISREG(newest_.mode)) return Condition::good;
  // A file with no stamp may be a leftover of what was removed.
  if (absent) return copy && !newest_.has(Facts::kStamped) ? Condition::conflict : Condition::missing;
  if (copy->has(Facts::kDamaged)) return Condition::damaged;
  const auto good_if = [](bool same) { return same ? Condition::good : Condition::stale; };
  if (copy->has(Facts::kBare)) return good_if(copy->size == newest_.size || copy->size == kSizeUnknown);
  // Damage may have changed a size, so the stamps alone decide.
  if (copy->has(Facts::kStamped))
    return good_if(newest_.has(Facts::kStamped) && same_bytes(*copy, newest_) && copy->mode == newest_.mode &&
                   same_time(*copy, newest_));
  const bool may_be_same =
      has_checksum(*copy) && has_checksum(newest_) ? same_bytes(*copy, newest_) : copy->size == newest_.size;
  if (newest_.has(Facts::kStamped))
    return may_be_same || copy->version < newest_.version ? Condition::stale : Condition::conflict;
  if (may_be_same) return Condition::good;
  return written_together(*copy, newest_) ? Condition::conflict : Condition::stale;
}

// If the newest version has a stamp, then a copy without one is worth a try, since the checksum will tell.
Group Copies::sources(const Group& group) const {
  Group good;
  std::ranges::copy_if(group, std::back_inserter(good), [this](const Mirror* mirror) {
    const std::optional<Facts>& copy = on(*mirror);
    if (!copy || copy->removed()) return false;
    return condition(*mirror) == Condition::good ||
           (newest_.has(Facts::kStamped) && !copy->has(Facts::kStamped | Facts::kDamaged) &&
            copy->size == newest_.size);
  });
  std::ranges::sort(good, {}, [this](const Mirror* mirror) {
    const Facts& copy = *on(*mirror);
    return std::pair(!copy.has(Facts::kStamped) && copy.version != newest_.version, mirror->index);
  });
  return good;
}

// A name may come twice, as an object and as an earlier removal, or again after an interruption.
Catalog::Catalog(Mirrors& mirrors, const std::string& prefix, std::uint16_t flags) {
  const auto consume = [&](Mirror& mirror, const Record& record) {
    if (record.fault) {
      const std::string where =
          record.name == prefix ? "" : fmt::format("it cannot list '{}': ", record.name);
      return mirror.channel.fail({.problem = where + explain(record.fault)});
    }
    const Facts& facts = record.facts;
    if (record.verb != Verb::list || !valid_name(record.name) || !is_within(record.name, prefix) ||
        !(facts.removed() || facts.is_object_or_folder())) {
      return mirror.channel.fail(
          {.problem = fmt::format(
               "it lists '{}', which is not an object that was asked for; check that server", record.name)});
    }
    std::optional<Facts>& copy = names_.try_emplace(std::string(record.name), mirrors.all().size())
                                     .first->second.copies_[mirror.index];
    if (!copy || facts.version > copy->version || (facts.version == copy->version && !facts.removed()))
      copy = facts;
  };
  mirrors.run(mirrors.working(),
              {[&](const Mirrors::Send& send) { send({.verb = Verb::list, .flags = flags, .name = prefix}); },
               consume});
  mirrors_ = mirrors.working();
  for (auto name = names_.begin(); name != names_.end();)
    name = name->second.choose_newest(mirrors_) ? std::next(name) : names_.erase(name);
}

const Copies* Catalog::find(std::string_view name) const {
  const auto found = names_.find(name);
  return found != names_.end() ? &found->second : nullptr;
}

std::int64_t Catalog::next_version(std::string_view name) const {
  const Copies* const copies = find(name);
  return std::max(wall_clock(), copies != nullptr ? above(copies->highest_version()) : 0);
}

void Catalog::warn_of_differences(Observer& observer) const {
  for (const Mirror* mirror : mirrors_) {
    const auto differs = [mirror](const auto& name) {
      return name.second.condition(*mirror) != Condition::good;
    };
    const auto first = std::ranges::find_if(names_, differs);
    if (first == names_.end()) continue;
    observer.warning(fmt::format("{} is not up to date for {} of the names, such as '{}' ({}); {}",
                                 mirror->name(), std::ranges::count_if(names_, differs), first->first,
                                 name_of(first->second.condition(*mirror)), kRepairCure));
  }
}

}  // namespace tagwire::store
