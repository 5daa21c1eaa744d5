// The store's commands that list and verify what is within a prefix.
#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include "apps/store/client/commands.hpp"
#include "apps/tool/store/command.hpp"
#include "engine/base/text.hpp"

namespace tagwire::tool {
namespace {

using store::Condition;
using store::Copies;
using store::Version;

// A line of `ls`.
struct Row {
  std::string name;
  std::uint64_t bytes = 0;
  std::int64_t modified = INT64_MIN;
  const Copies* conflict = nullptr;
};

std::string date_of(std::int64_t time) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(store::timespec_of(time).tv_sec));
}

// With one level, a folder's row has the size of all that is in it, and the latest of those times.
std::vector<Row> rows_of(const store::Catalog& catalog, bool one_level) {
  const std::string& prefix = catalog.prefix();
  std::vector<Row> rows;
  std::map<std::string, Row> folders;
  for (const auto& [name, copies] : catalog.names()) {
    const Version* const version = copies.chosen();
    if (version == nullptr || !copies.is_somewhere(*version)) continue;
    const store::Facts& facts = version->facts;
    const std::size_t slash = name.find('/', prefix.empty() ? 0 : prefix.size() + 1);
    if (one_level && name != prefix && (facts.is_folder() || slash != std::string::npos)) {
      Row& folder = folders[name.substr(0, slash) + '/'];
      folder.bytes += facts.size;
      folder.modified = std::max(folder.modified, facts.modified);
    } else if (!facts.is_folder()) {
      rows.push_back({name, facts.size, facts.modified,
                      copies.conflict() != Copies::Conflict::none ? &copies : nullptr});
    }
  }
  for (const auto& [name, folder] : folders) rows.push_back({name, folder.bytes, folder.modified});
  std::ranges::sort(rows, {}, &Row::name);
  return rows;
}

StoreCommand::Json json_of(const Row& row) {
  StoreCommand::Json json{{"name", row.name}, {"bytes", row.bytes}, {"modified", date_of(row.modified)}};
  if (row.conflict == nullptr) return json;
  for (const Copies::Side& side : row.conflict->sides()) {
    json["versions"].push_back({{"id", id_text(*side[0])},
                                {"bytes", side[0]->facts.size},
                                {"modified", date_of(side[0]->facts.modified)}});
  }
  return json;
}

void print(const Row& row, bool with_dates) {
  const std::string name = base::printable(row.name);
  if (!with_dates) return fmt::print("{}\t{}\n", row.bytes, name);
  if (row.conflict == nullptr) return fmt::print("{}\t{}\t{}\n", row.bytes, date_of(row.modified), name);
  for (const Copies::Side& side : row.conflict->sides())
    fmt::print("{}\t{}\t{}\tversion {}\n", side[0]->facts.size, date_of(side[0]->facts.modified), name,
               id_text(*side[0]));
}

// Such as "2 missing, 1 damaged".
std::string tally(const std::vector<store::Finding>& findings, bool repaired) {
  std::map<Condition, std::size_t> counts;
  for (const store::Finding& finding : findings) {
    if (finding.repaired == repaired) ++counts[finding.condition];
  }
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [condition, count] : counts)
    parts.push_back(fmt::format("{} {}", count, name_of(condition)));
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace

int run_store_ls(const StoreOptions& options) {
  StoreCommand command(options, "ls", StoreCommand::Scope::prefix, StoreCommand::Need::one_mirror);
  const store::Catalog& catalog = command.list();
  catalog.warn_of_differences(command);
  if (const auto tree = catalog.unfinished_tree()) command.warning(store::unfinished_text(*tree));
  const std::vector<Row> rows = rows_of(catalog, options.one_level);
  auto entries = StoreCommand::Json::array();
  for (const Row& row : rows) options.json ? entries.push_back(json_of(row)) : print(row, options.with_dates);
  return command.report(counted(rows.size(), options.one_level ? "name" : "object") + " on ",
                        {{"objects", entries}}, options.json ? stdout : stderr);
}

int run_store_verify(const StoreOptions& options) {
  StoreCommand command(options, "verify", StoreCommand::Scope::prefix, StoreCommand::Need::all_mirrors);
  command.log_progress();
  const store::Catalog& catalog = command.list(store::Record::kCheck);
  if (!command.name().empty() && catalog.names().empty()) command.fail(kNoSuchPrefix);
  if (const auto tree = catalog.unfinished_tree()) command.fail(store::unfinished_text(*tree));
  catalog.warn_of_conflicts(command);
  std::vector<store::Finding> findings = compare(catalog);
  if (options.repair) repair(catalog, findings, command);
  command.end_progress();

  auto entries = StoreCommand::Json::array();
  for (const store::Finding& finding : findings) {
    const std::string_view problem = name_of(finding.condition);
    if (options.json) {
      entries.push_back({{"name", finding.name},
                         {"server", finding.mirror->name()},
                         {"problem", problem},
                         {"repaired", finding.repaired}});
    } else {
      fmt::print("{}{}\t{}\t{}\n", problem, finding.repaired ? ", repaired" : "", finding.mirror->name(),
                 base::printable(finding.name));
    }
  }
  std::fflush(stdout);
  const std::size_t left = std::ranges::count(findings, false, &store::Finding::repaired);
  const std::string repairs =
      left == findings.size()
          ? ""
          : fmt::format(", after {} ({})", counted(findings.size() - left, "repair"), tally(findings, true));
  const bool only_conflicts =
      std::ranges::all_of(findings, [](const auto& each) { return each.condition == Condition::conflict; });
  if (left > 0)
    command.fail(fmt::format("{} left ({}){}; {}", counted(left, "problem"), tally(findings, false), repairs,
                             options.repair || only_conflicts ? "see above" : "run it with --repair"));
  const auto count = std::ranges::count_if(catalog.names(), [](const auto& name) {
    return name.second.chosen() != nullptr && !name.second.chosen()->facts.is_folder();
  });
  return command.report(
      fmt::format("{} good{}{} on ", counted(count, "object"), repairs, repairs.empty() ? "" : ","),
      {{"count", count}, {"findings", entries}});
}

}  // namespace tagwire::tool
