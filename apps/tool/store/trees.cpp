// The store's commands on all that is within a prefix.
#include "apps/store/client/trees.hpp"

#include "apps/tool/store/command.hpp"
#include "engine/base/text.hpp"

namespace tagwire::tool {
namespace {

using Json = StoreCommand::Json;
using Need = StoreCommand::Need;
constexpr auto kPrefix = StoreCommand::Scope::prefix;

int report_totals(StoreCommand& command, const store::Totals& totals, std::string_view where) {
  return command.report(fmt::format("{} of {} bytes, and {} unchanged, {} ",
                                    counted(totals.objects, "object"), totals.bytes, totals.unchanged, where),
                        {{"name", command.name()},
                         {"count", totals.objects},
                         {"bytes", totals.bytes},
                         {"unchanged", totals.unchanged}});
}

// Fails the command unless some copy under its prefix `counts`.
template <class Counts>
bool finds_any(StoreCommand& command, const store::Catalog& catalog, Counts counts) {
  if (std::ranges::any_of(catalog.names(),
                          [&](const auto& name) { return std::invoke(counts, name.second); }))
    return true;
  command.fail("there is no such object or folder; `tagwire store ls` lists them");
  return false;
}

}  // namespace

int run_store_put_tree(const StoreOptions& options) {
  StoreCommand command(options, "put -r", kPrefix, Need::all_mirrors);
  for (const store::Mirror* mirror : command.mirrors().working()) {
    if (mirror->version == store::kPlainVersion)
      command.warning(mirror->name() + ": " + store::explain({store::Problem::plain_server}));
  }
  return report_totals(command, put_tree(command.mirrors(), options.path, command.name(), command),
                       "durable on");
}

int run_store_get_tree(const StoreOptions& options) {
  StoreCommand command(options, "get -r", kPrefix, Need::one_mirror);
  const store::Catalog catalog(command.mirrors(), command.name());
  catalog.warn_of_differences(command);
  store::Totals totals;
  if (finds_any(command, catalog, [](const store::Copies& copies) { return !copies.newest().removed(); }))
    totals = get_tree(command.mirrors(), catalog, command.name(), options.path, command);
  return report_totals(command, totals, "from");
}

int run_store_rm_tree(const StoreOptions& options) {
  if (options.name.empty())
    throw bad_usage("rm -r: the prefix is empty; give one, or `.` for the whole store");
  StoreCommand command(options, "rm -r", kPrefix, Need::all_mirrors);
  const store::Catalog catalog(command.mirrors(), command.name());
  finds_any(command, catalog, &store::Copies::exists_anywhere);
  const store::Totals totals = remove_tree(command.mirrors(), catalog, command);
  return command.report(counted(totals.objects, "object") + " gone from ",
                        {{"name", command.name()}, {"count", totals.objects}});
}

int run_store_ls(const StoreOptions& options) {
  StoreCommand command(options, "ls", kPrefix, Need::one_mirror);
  const store::Catalog catalog(command.mirrors(), command.name());
  catalog.warn_of_differences(command);
  Json entries = Json::array();
  std::size_t count = 0;
  for (const auto& [name, copies] : catalog.names()) {
    if (!copies.newest().is_object()) continue;
    ++count;
    if (options.json) {
      entries.push_back({{"name", name}, {"bytes", copies.newest().size}});
    } else {
      fmt::print("{}\t{}\n", copies.newest().size, base::printable(name));
    }
  }
  return command.report(counted(count, "object") + " on ", {{"objects", entries}},
                        options.json ? stdout : stderr);
}

int run_store_verify(const StoreOptions& options) {
  StoreCommand command(options, "verify", kPrefix, Need::all_mirrors);
  for (store::Mirror* mirror : command.mirrors().working()) {
    if (mirror->version == store::kPlainVersion)
      mirror->channel.fail({.problem = store::explain({store::Problem::plain_server})});
  }
  const store::Catalog catalog(command.mirrors(), command.name(), store::Record::kCheck);
  if (!command.name().empty()) finds_any(command, catalog, [](const store::Copies&) { return true; });
  std::vector<store::Finding> findings = compare(catalog);
  if (options.repair) repair(command.mirrors(), catalog, findings, command);

  Json entries = Json::array();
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
  const auto left = std::ranges::count(findings, false, &store::Finding::repaired);
  if (left > 0)
    command.fail(fmt::format("{} left; {}", counted(left, "problem"),
                             options.repair ? "see above" : "run it with --repair"));
  const auto count = std::ranges::count_if(catalog.names(),
                                           [](const auto& name) { return name.second.newest().is_object(); });
  std::fflush(stdout);
  return command.report(
      fmt::format("{} good{} on ", counted(count, "object"),
                  findings.empty() ? "" : ", after " + counted(findings.size(), "repair") + ","),
      {{"count", count}, {"findings", entries}});
}

}  // namespace tagwire::tool
