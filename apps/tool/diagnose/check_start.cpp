// Tries a node's start: the surest way to tell whether a driver and the host will have it.
#include <unistd.h>

#include <filesystem>

#include "apps/tool/calls.hpp"
#include "apps/tool/diagnose/findings.hpp"
#include "engine/monitor/monitor.hpp"
#include "engine/pollers/polling_core.hpp"
#include "engine/runtime/links.hpp"

namespace tagwire::tool {
namespace {

// The daemon makes the last folder of the path itself. Its unit makes the usual one.
void check_socket(const std::filesystem::path& socket, Findings& findings) {
  std::filesystem::path folder = std::filesystem::absolute(socket).parent_path();
  if (access(folder.c_str(), F_OK) != 0) folder = folder.parent_path();
  if (access(folder.c_str(), W_OK | X_OK) == 0) return;
  findings.fail("socket", fmt::format("this user cannot write in {}", folder.string()),
                "use sudo, or choose a path in a folder that exists");
}

void check_metrics(const daemon::Settings& settings, runtime::Shard& shard, Findings& findings) try {
  monitor::Monitor({}, {&shard}, {}).serve(settings.node.metrics);
} catch (const Error& error) {
  settings.metrics_optional ? findings.warn("metrics", error.what()) : findings.fail("metrics", error.what());
}

}  // namespace

void check_start(const daemon::Settings& settings, Findings& findings) try {
  if (!settings.socket.empty()) check_socket(settings.socket, findings);
  const std::vector<int> cpus = runtime::link_options(settings.node).cpus;
  std::vector<std::unique_ptr<pollers::PollingCore>> cores;
  for (auto& link : runtime::open_links(settings.node))
    cores.push_back(std::make_unique<pollers::PollingCore>(std::move(link), cores.size(), cpus[cores.size()],
                                                           /*spin=*/false));
  pmd_glue::Link& link = cores.front()->shard().link();
  runtime::translating_errors([&] { return link.bind({}); });
  for (const auto end = Clock::now() + 1s; link.status().probing && Clock::now() < end;) sleep_for(20ms);
  if (const std::string duplicate = link.status().duplicate; !duplicate.empty())
    findings.fail("address", duplicate, "give one of them another address");
  check_metrics(settings, cores.front()->shard(), findings);
  findings.pass("start", "the link has opened, and has been closed again");
} catch (const Error& error) {
  findings.fail("start", error.what());
}

}  // namespace tagwire::tool
