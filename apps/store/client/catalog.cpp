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

// Two copies with no stamp that were written at the same moment come from one put, so one has been damaged.
bool written_together(const Facts& one, const Facts& other) {
  return one.size == other.size && std::abs((one.modified / 1'000'000) - (other.modified / 1'000'000)) < 1000;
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
  return "the copies differ, and have no checksum; compare them, and put the right one";
}

// A copy with no stamp may be newer only because it has lost its attribute. A stamped copy of the same bytes
// then knows more.
bool Copies::choose_newest(const Group& group) {
  const Facts* newest = nullptr;
  const auto rank = [](const Facts& facts) {
    return std::tuple(facts.version, !facts.removed(), facts.checksum);
  };
  for (const Mirror* mirror : group) {
    if (const auto& copy = on(*mirror); copy && (newest == nullptr || rank(*copy) > rank(*newest)))
      newest = &*copy;
  }
  if (newest == nullptr) return false;
  const std::int64_t version = newest->version;
  for (const Mirror* mirror : group) {
    const auto& copy = on(*mirror);
    if (copy && !newest->has(Facts::kStamped) && copy->has(Facts::kStamped) && !copy->has(Facts::kDamaged) &&
        same_bytes(*copy, *newest))
      newest = &*copy;
  }
  newest_ = *newest;
  highest_version_ = version;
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
  const bool kept_there = mirror.version == kBatchVersion || S_ISREG(newest_.mode);
  if (absent) return kept_there ? Condition::missing : Condition::good;
  if (copy->has(Facts::kDamaged)) return Condition::damaged;
  const auto good_if = [](bool same) { return same ? Condition::good : Condition::stale; };
  if (copy->has(Facts::kBare)) return good_if(copy->size == newest_.size || copy->size == kSizeUnknown);
  if (copy->has(Facts::kStamped) != newest_.has(Facts::kStamped)) return Condition::stale;
  // Damage may have changed a size, so the stamps alone decide.
  if (copy->has(Facts::kStamped))
    return good_if(same_bytes(*copy, newest_) && copy->mode == newest_.mode && same_time(*copy, newest_));
  if (!has_checksum(*copy) || !has_checksum(newest_)) return good_if(copy->size == newest_.size);
  if (same_bytes(*copy, newest_)) return Condition::good;
  return written_together(*copy, newest_) ? Condition::conflict : Condition::stale;
}

// A copy that can be checked comes first. Of those that cannot, the newest does.
Group Copies::sources(const Group& group) const {
  Group good;
  std::ranges::copy_if(group, std::back_inserter(good), [this](const Mirror* mirror) {
    return on(*mirror) && !on(*mirror)->removed() && condition(*mirror) == Condition::good;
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
    if (record.fault) return mirror.channel.fail({.problem = explain(record.fault), .fault = record.fault});
    const Facts& facts = record.facts;
    if (record.verb != Verb::list || !valid_name(record.name) || !is_within(record.name, prefix) ||
        !(facts.removed() || S_ISREG(facts.mode) || facts.is_link() || facts.is_folder())) {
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

void Catalog::warn_of_differences(Observer& observer) const {
  for (const Mirror* mirror : mirrors_) {
    const auto differs = [mirror](const auto& name) {
      return name.second.condition(*mirror) != Condition::good;
    };
    const auto first = std::ranges::find_if(names_, differs);
    if (first == names_.end()) continue;
    observer.warning(fmt::format("{} is not up to date for {} names, such as '{}' ({}); {}", mirror->name(),
                                 std::ranges::count_if(names_, differs), first->first,
                                 name_of(first->second.condition(*mirror)), kRepairCure));
  }
}

}  // namespace tagwire::store
