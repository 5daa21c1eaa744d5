// Collects the mirrors' listings, and finds what depends on several names: conflicts of shape, and flags.
#include "apps/store/client/catalog.hpp"

#include <fmt/format.h>

namespace tagwire::store {
namespace {

// A server refuses more, but a stray may come on top.
constexpr std::size_t kMostVersions = 512;

}  // namespace

Catalog::Catalog(const Group& all, const std::string& prefix, Observer& observer, std::uint16_t flags)
    : prefix_(prefix) {
  for (const Mirror* mirror : all) mirror_count_ = std::max(mirror_count_, mirror->index() + 1);
  std::vector<bool> continues(mirror_count_);
  std::uint64_t checked = 0;
  const auto produce = [&](Sender& sender) {
    continues.assign(mirror_count_, false);
    sender.send({Verb::list, flags, prefix});
  };
  const auto consume = [&](Mirror& mirror, const Record& record) {
    take(mirror, record, continues[mirror.index()]);
    continues[mirror.index()] = record.has(Record::kMore);
    if ((flags & Record::kCheck) != 0 && record.about)
      observer.progress("checked", checked += record.about->version.facts.size, std::nullopt);
  };
  run(all, {produce, consume});
  mirrors_ = working(all);
  for (Names* names : {&names_, &flags_}) {
    for (auto& [name, copies] : *names) {
      for (const Mirror* mirror : all) {
        if (mirror->failed()) copies.holdings_[mirror->index()] = {};
      }
      copies.resolve();
    }
  }
  find_shape_conflicts();
}

// A name may come twice, and the later time counts.
void Catalog::take(Mirror& mirror, const Record& record, bool continues) {
  const std::string_view name = record.name;
  if (record.fault)
    return mirror.fail((name == prefix_ ? "" : fmt::format("it cannot list '{}': ", name)) +
                       explain(record.fault));
  const bool is_wanted =
      is_within(name, prefix_) || (is_flag(name) && is_within(prefix_, prefix_of_flag(name)));
  if (record.verb != Verb::list || !record.about || !valid_name_or_flag(name) || !is_wanted ||
      (record.about->version.id != 0 && !record.about->version.facts.is_valid())) {
    return mirror.fail(
        fmt::format("it lists '{}', which is not an object that was asked for; check that server", name));
  }
  Names& names = is_flag(name) ? flags_ : names_;
  Copies::Holding& holding =
      names.try_emplace(std::string(name), mirror_count_).first->second.holdings_[mirror.index()];
  if (!continues) holding = {.replaced = record.about->replaced};
  const Version& version = record.about->version;
  if (version.id == 0) holding.removed = version.time;
  if (version.id != 0) holding.versions.push_back(version);
  if (holding.versions.size() > kMostVersions) mirror.fail_as_nonsense();
}

std::ranges::subrange<Catalog::Names::const_iterator> Catalog::below(const std::string& folder) const {
  static_assert('/' + 1 == '0');
  return {names_.lower_bound(folder + '/'), names_.lower_bound(folder + '0')};
}

void Catalog::find_shape_conflicts() {
  for (auto& [name, file] : names_) {
    const auto inside = below(name);
    if (inside.empty() || !file.has_live(/*folder=*/false)) continue;
    for (const auto& [inner_name, inner] : inside) {
      if (!inner.sides().empty()) file.conflict_ = names_.at(inner_name).conflict_ = Copies::Conflict::shape;
    }
  }
}

const Copies* Catalog::find(std::string_view name) const {
  const Names& names = is_flag(name) ? flags_ : names_;
  const auto found = names.find(name);
  return found != names.end() ? &found->second : nullptr;
}

History Catalog::all_seen(std::string_view name) const {
  const Copies* const copies = find(name);
  return copies != nullptr ? copies->all_seen() : History();
}

Record Catalog::removal_of(std::string_view name) const {
  return {Verb::remove, 0, name, Record::About{{.time = wall_clock()}, all_seen(name)}};
}

std::optional<bool> Catalog::is_finished(std::string_view prefix) const {
  const Copies* const flag = find(flag_of(prefix));
  if (flag == nullptr || flag->chosen() == nullptr) return std::nullopt;
  return std::ranges::all_of(flag->sides().front(),
                             [](const Version* each) { return each->has(Version::kFinished); });
}

// Above the prefix the nearest flag counts, since a put removes those of the trees that it covers.
std::optional<std::string_view> Catalog::unfinished_tree() const {
  for (const auto& [name, flag] : flags_) {
    if (is_within(name, prefix_) && is_finished(prefix_of_flag(name)) == false) return prefix_of_flag(name);
  }
  for (std::string_view above = prefix_;; above = parent_of(above)) {
    if (const std::optional<bool> finished = is_finished(above))
      return *finished ? std::nullopt : std::optional(above);
    if (above.empty()) return std::nullopt;
  }
}

void Catalog::warn_of_conflicts(Observer& observer) const {
  constexpr std::size_t kMostNamed = 20;
  std::size_t conflicts = 0;
  for (const auto& [name, copies] : names_) {
    if (copies.conflict() != Copies::Conflict::none && ++conflicts <= kMostNamed)
      observer.warning(fmt::format("'{}' has a conflict: {}", name, conflict_text(copies)));
  }
  if (conflicts > kMostNamed)
    observer.warning(fmt::format("{} more names have a conflict; `tagwire store verify` lists them",
                                 conflicts - kMostNamed));
}

void Catalog::warn_of_differences(Observer& observer) const {
  warn_of_conflicts(observer);
  for (const Mirror* mirror : mirrors_) {
    const auto differs = [mirror](const auto& name) {
      const Condition condition = name.second.condition(*mirror);
      return condition != Condition::good && condition != Condition::conflict &&
             condition != Condition::unchecked;
    };
    const auto first = std::ranges::find_if(names_, differs);
    if (first == names_.end()) continue;
    observer.warning(fmt::format(
        "{} is not up to date for {} of the names, such as '{}' ({}); run `tagwire store verify --repair`",
        mirror->name(), std::ranges::count_if(names_, differs), first->first,
        name_of(first->second.condition(*mirror))));
  }
}

std::string conflict_text(const Copies& copies) {
  std::string ids;
  for (const Copies::Side& side : copies.sides()) ids += (ids.empty() ? "" : " or ") + id_text(*side[0]);
  switch (copies.conflict()) {
    case Copies::Conflict::shape:
      return "the same name is a file on one mirror and a folder on another; remove the wrong one, or put "
             "the tree again";
    case Copies::Conflict::removal:
      return fmt::format(
          "one mirror has removed it, and another has a copy that may be newer; see it with `get --version "
          "{}`, "
          "and put it or remove it",
          ids);
    default:
      return fmt::format(
          "it was changed twice, and neither change knew of the other; see each with `get --version {}`, "
          "and put the right one",
          ids);
  }
}

std::string unfinished_text(std::string_view prefix) {
  return fmt::format(
      "the tree '{}' is unfinished: its last `put -r` or repair was cut short, met errors or is still "
      "running; run that again",
      prefix.empty() ? "." : prefix);
}

}  // namespace tagwire::store
