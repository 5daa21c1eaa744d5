// Connects the `tagwire store` commands to the store's client and server, and reports their results.
#include "apps/tool/store.hpp"

#include <sys/resource.h>

#include <nlohmann/json.hpp>

#include "apps/store/client.hpp"
#include "apps/store/output.hpp"
#include "apps/store/server.hpp"
#include "apps/tool/listener.hpp"
#include "apps/tool/progress_bar.hpp"

namespace tagwire::tool {
namespace {

using Json = nlohmann::ordered_json;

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

// One client command, from its start to its report.
class Command {
 public:
  Command(const StoreOptions& options, std::string verb)
      : options_(options),
        what_(std::move(verb)),
        servers(servers_of(options)),
        node(Node::open(options.node)),
        client(node) {
    if (what_ == "ls") return;
    what_ += fmt::format(" '{}'", options.name);
    if (!store::valid_name(options.name))
      throw failure(what_ + ": " + store::Fault{store::Problem::bad_name}.describe());
  }

  void note(Address server, const std::string& problem) {
    if (problem.empty()) return served_.push_back(server.to_string());
    failed_[server.to_string()] = problem;
    problems_ += fmt::format("{}{}: {}", problems_.empty() ? "" : ". ", server.to_string(), problem);
  }

  void note_all(const std::vector<std::string>& problems) {
    for (std::size_t index = 0; index < servers.size(); ++index) note(servers[index], problems[index]);
  }

  // Asks one server after another until `ask` finds no problem, or `may_go_on` says no.
  template <class Ask, class MayGoOn>
  bool fail_over(Ask ask, MayGoOn may_go_on) {
    for (const Address server : servers) {
      note(server, ask(server));
      if (!served_.empty() || !may_go_on()) break;
    }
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
  const StoreOptions& options_;
  std::string what_;
  Clock::time_point start_ = Clock::now();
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
  store::Server(listener.endpoint, folder).run(Listener::stop);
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
  std::uint64_t size = 0;
  {
    ProgressBar bar;
    command.note_all(command.client.put(command.servers, options.name, [&](std::span<std::byte> buffer) {
      if (size > 0)
        bar.show(size, S_ISREG(facts.st_mode) ? std::optional<std::uint64_t>(facts.st_size) : std::nullopt);
      const auto count = file.read(buffer);
      if (!count) throw unreadable();
      size += *count;
      return *count;
    }));
  }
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
  command.note_all(command.client.remove(command.servers, options.name));
  return command.report(command.all_served(), "gone from ", {{"name", options.name}});
}

}  // namespace tagwire::tool
