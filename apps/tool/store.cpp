// Connects the `tagwire store` commands to the store's client and server, and reports their results.
#include "apps/tool/store.hpp"

#include <sys/resource.h>

#include <deque>

#include <nlohmann/json.hpp>

#include "apps/store/client.hpp"
#include "apps/store/input.hpp"
#include "apps/store/output.hpp"
#include "apps/store/server.hpp"
#include "apps/tool/listener.hpp"
#include "apps/tool/progress_bar.hpp"

namespace tagwire::tool {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t kMaxServers = 64;
// How often a command starts, if restarts keep interrupting it.
constexpr int kMaxAttempts = 10;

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

// One client command, from its start to its report.
class Command {
 public:
  Command(const StoreOptions& options, std::string verb)
      : options_(options),
        what_(std::move(verb)),
        servers(servers_of(options)),
        node(open_node(reattaching(options.node))),
        client(node) {
    if (what_ == "ls") return;
    what_ += fmt::format(" '{}'", options.name);
    if (!store::valid_name(options.name))
      throw failure(what_ + ": " + store::Fault{store::Problem::bad_name}.describe());
  }

  // Calls `ask` with all the servers, and again with those that were interrupted, as long as `rewind` allows.
  template <class Ask, class Rewind>
  void ask_all(Ask ask, Rewind rewind) {
    std::vector<Address> left = servers;
    for (int attempt = 0; !left.empty() && (attempt == 0 || (attempt < kMaxAttempts && rewind()));
         ++attempt) {
      const std::vector<store::Outcome> outcomes = ask(left, attempt);
      for (std::size_t index = 0; index < left.size(); ++index) outcomes_[left[index]] = outcomes[index];
      std::erase_if(left, [this](Address server) { return !outcomes_[server].interrupted; });
    }
    sum_up();
  }

  // Asks one server after another until one succeeds or `rewind` says no, and then those that were
  // interrupted.
  template <class Ask, class Rewind>
  bool fail_over(Ask ask, Rewind rewind) {
    std::deque<std::pair<Address, int>> left;
    for (const Address server : servers) left.emplace_back(server, 1);
    for (; !left.empty(); left.pop_front()) {
      const auto [server, attempt] = left.front();
      const store::Outcome& outcome = outcomes_[server] = ask(server);
      if (outcome.problem.empty() || !rewind()) break;
      if (outcome.interrupted && attempt < kMaxAttempts) left.emplace_back(server, attempt + 1);
    }
    sum_up();
    return !served_.empty();
  }

  [[nodiscard]] bool all_served() const { return served_.size() == servers.size(); }

  // `out` is standard error where standard output has the data.
  int report(bool succeeded, const std::string& summary, Json json, std::FILE* out = stdout) const {
    const std::string link = node.info().link;
    if (options_.json) {
      json.update(Json{{"ok", succeeded},
                       {"link", link},
                       {"servers", served_},
                       {"failed", failed_},
                       {"seconds", seconds(Clock::now() - start_)}});
      fmt::print(out, "{}\n", json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
    }
    if (!succeeded) {
      const std::string others =
          served_.empty() ? "" : fmt::format(" succeeded on {}, but", fmt::join(served_, ", "));
      throw failure(fmt::format("{}{} failed on {}", what_, others, problems_));
    }
    if (!problems_.empty())
      fmt::print(stderr, "tagwire: {}\n",
                 base::printable(fmt::format("{} passed over {}", what_, problems_)));
    if (!options_.json)
      fmt::print(
          out, "{}\n",
          base::printable(fmt::format("{}: {}{} (link {})", what_, summary, fmt::join(served_, ", "), link)));
    return 0;
  }

 private:
  void sum_up() {
    for (const Address server : servers) {
      const auto found = outcomes_.find(server);
      if (found == outcomes_.end()) continue;
      const std::string& problem = found->second.problem;
      if (problem.empty()) {
        served_.push_back(server.to_string());
        continue;
      }
      failed_[server.to_string()] = problem;
      problems_ += fmt::format("{}{}: {}", problems_.empty() ? "" : ". ", server.to_string(), problem);
    }
  }

  const StoreOptions& options_;
  std::string what_;
  Clock::time_point start_ = Clock::now();
  std::map<Address, store::Outcome> outcomes_;  // the last of each server that was asked
  std::vector<std::string> served_;
  Json failed_ = Json::object();
  std::string problems_;

 public:
  std::vector<Address> servers;
  Node node;
  store::Client client;
};

}  // namespace

int run_store_serve(const StoreOptions& options) {
  // Each transfer holds a file open.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  // A limit on the size of files must fail one put, and a closed log nothing.
  for (const int signal : {SIGXFSZ, SIGPIPE}) std::signal(signal, SIG_IGN);
  store::Folder folder(options.path);
  if (folder.in_memory())
    fmt::print(stderr, "tagwire: {} is in memory, so no put survives a power cut; serve a folder on a disk\n",
               base::printable(options.path));
  Listener listener(options.node, options.listen);
  listener.announce();
  store::Server(listener.endpoint, folder, [](const Completion& done) {
    log_line(std::string(daemon_news(done)));
  }).run(stop_requested);
  return 0;
}

int run_store_put(const StoreOptions& options) {
  const store::File file(options.path == "-" ? dup(STDIN_FILENO)
                                             : open(options.path.c_str(), O_RDONLY | O_CLOEXEC));
  const auto unreadable = [&] {
    return failure(fmt::format("cannot read {} ({}); check the path", options.path,
                               std::generic_category().message(errno)));
  };
  struct stat facts{};
  if (!file || fstat(file.get(), &facts) != 0) throw unreadable();

  Command command(options, "put");
  store::Input input(file);
  command.ask_all(
      [&](const std::vector<Address>& servers, int /*attempt*/) {
        ProgressBar bar;
        return command.client.put(servers, options.name, [&](std::span<std::byte> buffer) {
          if (input.position() > 0)
            bar.show(input.position(),
                     S_ISREG(facts.st_mode) ? std::optional<std::uint64_t>(facts.st_size) : std::nullopt);
          const auto count = input.read(buffer);
          if (!count) throw unreadable();
          return *count;
        });
      },
      [&] { return input.rewind(); });
  const std::uint64_t size = input.position();
  return command.report(command.all_served(), fmt::format("{} bytes are durable on ", size),
                        {{"name", options.name}, {"bytes", size}});
}

int run_store_get(const StoreOptions& options) {
  Command command(options, "get");
  store::Output output(options.path);
  const bool got = command.fail_over(
      [&](Address server) {
        ProgressBar bar;
        return command.client.get(server, options.name,
                                  [&](std::span<const std::byte> bytes, std::uint64_t size) {
                                    output.write(bytes);
                                    if (output.size() < size) bar.show(output.size(), size);
                                  });
      },
      [&] { return output.rewind(); });
  if (got) output.commit();
  return command.report(got, fmt::format("{} bytes from ", output.size()),
                        {{"name", options.name}, {"bytes", output.size()}},
                        output.is_stream() ? stderr : stdout);
}

int run_store_ls(const StoreOptions& options) {
  Command command(options, "ls");
  std::map<std::string, std::uint64_t> objects;
  const bool listed = command.fail_over([&](Address server) { return command.client.list(server, objects); },
                                        [] { return true; });
  if (!listed) objects.clear();
  Json entries = Json::array();
  for (const auto& [name, size] : objects) {
    if (options.json) {
      entries.push_back({{"name", name}, {"bytes", size}});
    } else {
      fmt::print("{}\t{}\n", size, base::printable(name));
    }
  }
  return command.report(listed, fmt::format("{} objects on ", objects.size()), {{"objects", entries}},
                        options.json ? stdout : stderr);
}

int run_store_rm(const StoreOptions& options) {
  Command command(options, "rm");
  command.ask_all(
      [&](const std::vector<Address>& servers, int attempt) {
        std::vector<store::Outcome> outcomes = command.client.remove(servers, options.name);
        // The attempt that was interrupted may have removed it.
        for (store::Outcome& outcome : outcomes) {
          if (attempt > 0 && outcome.missing) outcome = {};
        }
        return outcomes;
      },
      [] { return true; });
  return command.report(command.all_served(), "gone from ", {{"name", options.name}});
}

}  // namespace tagwire::tool
