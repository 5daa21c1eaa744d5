// The store's commands that put, get or remove all that is within a prefix.
#include "apps/store/client/commands.hpp"
#include "apps/tool/store/command.hpp"
#include "engine/base/text.hpp"

namespace tagwire::tool {
namespace {

using Json = StoreCommand::Json;
using Need = StoreCommand::Need;
constexpr auto kPrefix = StoreCommand::Scope::prefix;

std::string moved(const store::Totals& totals) {
  return fmt::format("{} of {} bytes, {}{} unchanged,", counted(totals.objects, "object"), totals.bytes,
                     totals.removed > 0 ? fmt::format("{} removed, and ", totals.removed) : "and ",
                     totals.unchanged);
}

Json json_of(const StoreCommand& command, const store::Totals& totals) {
  return {{"name", command.name()},
          {"count", totals.objects},
          {"bytes", totals.bytes},
          {"unchanged", totals.unchanged}};
}

// A script's variable that is not set leaves an empty part.
void require_exact_prefix(const std::string& prefix, std::string_view command) {
  if (prefix.empty())
    throw bad_usage(fmt::format("{}: the prefix is empty; give one, or `.` for the whole store", command));
  if (prefix.ends_with('/'))
    throw bad_usage(
        fmt::format("{}: '{}' ends in a slash, as if a part were missing; leave the slash out if you mean "
                    "all that is in it",
                    command, prefix));
}

}  // namespace

int run_store_put_tree(const StoreOptions& options) {
  if (options.remove_others || options.name.empty()) require_exact_prefix(options.name, "put -r");
  allow_many_open_files();
  StoreCommand command(options, "put -r", kPrefix, Need::all_mirrors);
  const store::Catalog& catalog = command.list();
  store::Totals totals;
  if (!catalog.mirrors().empty())
    totals = put_tree(catalog, options.path,
                      {options.exclude, options.one_file_system, options.remove_others, command.stores()},
                      command);
  Json json = json_of(command, totals);
  json["removed"] = totals.removed;
  return command.report_put(moved(totals), json);
}

int run_store_get_tree(const StoreOptions& options) {
  if (options.path == "-") throw bad_usage("get -r: a tree cannot go to standard output; give a folder");
  allow_many_open_files();
  StoreCommand command(options, "get -r", kPrefix, Need::one_mirror);
  const store::Catalog& catalog = command.list();
  catalog.warn_of_differences(command);
  store::Totals totals;
  if (std::ranges::any_of(catalog.names(),
                          [](const auto& name) { return name.second.chosen() != nullptr; })) {
    totals = get_tree(catalog, options.path, command);
  } else {
    command.fail(kNoSuchPrefix);
  }
  if (const auto tree = catalog.unfinished_tree()) command.fail(store::unfinished_text(*tree));
  return command.report(moved(totals) + " from ", json_of(command, totals));
}

int run_store_rm_tree(const StoreOptions& options) {
  require_exact_prefix(options.name, "rm -r");
  StoreCommand command(options, "rm -r", kPrefix, Need::all_mirrors);
  const store::Catalog& catalog = command.list();
  const std::vector<std::string_view> names = existing(catalog);
  if (names.empty()) command.fail(kNoSuchPrefix);
  Json json{{"name", command.name()}, {"count", count_objects(catalog, names)}};
  const std::string objects = counted(json["count"], "object");
  if (!options.dry_run) {
    remove(catalog, names, command);
    return command.report(objects + " gone from ", json);
  }
  json["names"] = Json::array();
  for (const std::string_view name : names) {
    if (store::is_flag(name)) continue;
    options.json ? json["names"].push_back(name) : fmt::print("{}\n", base::printable(name));
  }
  return command.report(objects + " would go from ", json);
}

}  // namespace tagwire::tool
