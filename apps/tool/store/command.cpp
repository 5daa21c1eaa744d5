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
      scope_(scope),
      need_(need),
      name_(scope == Scope::prefix ? plain_prefix(options.name) : options.name),
      what_(scope == Scope::prefix && name_.empty() ? verb : fmt::format("{} '{}'", verb, name_)),
      servers_(servers_of(options)),
      node_(open_node(reattaching(options.node))) {
  if (!store::valid_name(name_) && (scope == Scope::object || !name_.empty()))
    throw failure(what_ + ": " + store::explain({store::Problem::bad_name}));
}

const store::Catalog& StoreCommand::list(std::uint16_t flags) {
  const auto timeout = options_.timeout ? std::optional(duration_of(*options_.timeout)) : std::nullopt;
  connections_.emplace(node_, store::Connections::Options{servers_, timeout, need_ == Need::one_mirror},
                       [this](const std::string& text) { warning(text); });
  if (scope_ == Scope::object) flags |= store::Record::kOneObject;
  return catalog_.emplace(connections_->group(), name_, *this, flags);
}

std::vector<std::uint64_t> StoreCommand::stores() {
  std::vector<std::uint64_t> stores;
  for (const store::Connection& mirror : connections_->all()) {
    if (!mirror.failed()) stores.push_back(mirror.greeting().store);
  }
  return stores;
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

void StoreCommand::progress(std::string_view work, std::uint64_t bytes, std::optional<std::uint64_t> total) {
  const auto now = Clock::now();
  if (std::exchange(work_, work) != work) {
    work_start_ = now;
    bar_.reset();
  }
  if (!bar_) bar_.emplace(work_start_);
  if (bytes != total) bar_->show(bytes, total);
  if (now < next_line_ || bar_->on_terminal()) return;
  next_line_ = now + kLinePeriod;
  warn(fmt::format("{}: {} {} MB{} so far", what_, work, bytes / 1'000'000,
                   total ? fmt::format(" of {}", *total / 1'000'000) : ""));
}

int StoreCommand::report_put(const std::string& summary, Json json) {
  bool durable = true;
  for (const store::Connection& mirror : connections_->all()) {
    if (mirror.failed() || mirror.greeting().in_memory == 0) continue;
    durable = false;
    warning(mirror.name() + " keeps its store in memory, so this put will not survive a power cut there");
  }
  json["durable"] = durable && problem_.empty() && errors_.empty() &&
                    std::ranges::none_of(connections_->all(), &store::Mirror::failed) && refusals_.empty();
  return report(summary + (durable ? " durable on " : " stored on "), std::move(json));
}

int StoreCommand::report(const std::string& summary, Json json, std::FILE* out) {
  bar_.reset();
  std::vector<std::string> served;
  std::vector<std::string> problems;
  Json failed = Json::object();
  Json stores = Json::object();
  for (const store::Connection& mirror : connections_->all()) {
    if (mirror.greeting().store != 0) stores[mirror.name()] = store::identity_text(mirror.greeting().store);
    const std::string& problem = mirror.failed() ? mirror.problem() : refusals_[mirror.index()];
    if (server_ ? *server_ == &mirror : problem.empty()) {
      served.push_back(mirror.name());
    } else if (!problem.empty()) {
      failed[mirror.name()] = problem;
      problems.push_back(mirror.name() + ": " + problem);
    }
  }
  const bool enough = need_ == Need::all_mirrors ? problems.empty() : !served.empty();
  // What a mirror has not listed, the others may have in an older version.
  if (need_ == Need::one_mirror && enough && catalog_->mirrors().size() < servers_.size())
    warning("not every mirror has answered, so what the others gave may be old");
  if (problem_.empty() && !errors_.empty())
    problem_ = "it met " + counted(errors_.size(), "error") + "; see above";
  const std::string link = node_.info().link;
  if (options_.json) {
    json.update(Json{{"ok", enough && problem_.empty()},
                     {"link", link},
                     {"servers", served},
                     {"stores", stores},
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
