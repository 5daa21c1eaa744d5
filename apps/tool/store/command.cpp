// Checks a store command's servers and name, collects what goes wrong, and words its report.
#include "apps/tool/store/command.hpp"

#include <fmt/ranges.h>

#include "apps/tool/nodes.hpp"
#include "engine/base/text.hpp"

namespace tagwire::tool {
namespace {

constexpr std::size_t kMaxServers = 64;

std::vector<Address> servers_of(const StoreOptions& options) {
  if (options.connect.size() > kMaxServers)
    throw bad_usage("store: there are too many servers; give at most 64");
  std::vector<Address> servers;
  for (const std::string& text : options.connect) {
    const Address server = Address::parse(text);
    if (std::ranges::find(servers, server) != servers.end())
      throw bad_usage(fmt::format("store: {} is given twice, which makes no second copy; give it once",
                                  server.to_string()));
    servers.push_back(server);
  }
  return servers;
}

// A prefix may end in slashes, as a shell completes a folder. `.` is the whole store.
std::string plain_prefix(std::string prefix) {
  while (prefix.size() > 1 && prefix.ends_with('/')) prefix.pop_back();
  return prefix == "." ? "" : prefix;
}

}  // namespace

StoreCommand::StoreCommand(const StoreOptions& options, const std::string& verb, Scope scope, Need need)
    : options_(options),
      need_(need),
      name_(scope == Scope::prefix ? plain_prefix(options.name) : options.name),
      what_(scope == Scope::prefix && name_.empty() ? verb : fmt::format("{} '{}'", verb, name_)),
      servers_(servers_of(options)),
      node_(open_node(reattaching(options.node))) {
  if (!store::valid_name(name_) && (scope == Scope::object || !name_.empty()))
    throw failure(what_ + ": " + store::explain({store::Problem::bad_name}));
}

store::Mirrors& StoreCommand::mirrors() {
  if (!mirrors_) mirrors_.emplace(node_, servers_, duration_of(options_.timeout), need_ == Need::one_mirror);
  return *mirrors_;
}

void StoreCommand::error(std::string_view name, const store::Mirror* mirror, const std::string& problem) {
  bar_.reset();
  warn(fmt::format("'{}'{}: {}", name, mirror != nullptr ? " on " + mirror->name() : "", problem));
  errors_.push_back(
      {{"name", name}, {"server", mirror != nullptr ? Json(mirror->name()) : Json()}, {"error", problem}});
}

void StoreCommand::warning(const std::string& text) {
  bar_.reset();
  warn(text);
  warnings_.push_back(text);
}

void StoreCommand::progress(std::uint64_t bytes, std::optional<std::uint64_t> total) {
  if (!bar_) bar_.emplace(start_);
  if (bytes != total) bar_->show(bytes, total);
}

int StoreCommand::report(const std::string& summary, Json json, std::FILE* out) {
  bar_.reset();
  std::vector<std::string> served;
  std::vector<std::string> problems;
  Json failed = Json::object();
  for (const store::Mirror& mirror : mirrors().all()) {
    const std::string& problem = mirror.failed() ? mirror.channel.outcome().problem : refusals_[mirror.index];
    if (server_ ? *server_ == &mirror : problem.empty()) {
      served.push_back(mirror.name());
    } else if (!problem.empty()) {
      failed[mirror.name()] = problem;
      problems.push_back(mirror.name() + ": " + problem);
    }
  }
  const bool enough = need_ == Need::all_mirrors ? problems.empty() : !served.empty();
  if (problem_.empty() && !errors_.empty())
    problem_ = "it met " + counted(errors_.size(), "error") + "; see above";
  const std::string link = node_.info().link;
  if (options_.json) {
    json.update(Json{{"ok", enough && problem_.empty()},
                     {"link", link},
                     {"servers", served},
                     {"failed", failed},
                     {"errors", errors_},
                     {"warnings", warnings_},
                     {"seconds", seconds(Clock::now() - start_)}});
    fmt::print(out, "{}\n", json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
  }
  if (!enough) {
    const bool partly = !served.empty() && problem_.empty();
    throw failure(fmt::format("{}{} failed on {}", what_,
                              partly ? fmt::format(" succeeded on {}, but", fmt::join(served, ", ")) : "",
                              fmt::join(problems, ". ")));
  }
  if (!problems.empty()) warn(fmt::format("{} passed over {}", what_, fmt::join(problems, ". ")));
  if (!problem_.empty()) throw failure(what_ + ": " + problem_);
  if (!options_.json)
    fmt::print(
        out, "{}\n",
        base::printable(fmt::format("{}: {}{} (link {})", what_, summary, fmt::join(served, ", "), link)));
  return 0;
}

}  // namespace tagwire::tool
