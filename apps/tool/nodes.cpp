// Looks for the default daemon, and words what a tool has to say about it.
#include "apps/tool/nodes.hpp"

#include <filesystem>

#include "engine/backends/queued/daemon_node.hpp"
#include "engine/base/text.hpp"
#include "engine/runtime/credentials.hpp"

namespace tagwire::tool {

std::string chosen_link(const NodeOptions& options, std::string& why_no_daemon) {
  std::string link = options.link.empty() ? runtime::from_environment("TAGWIRE_LINK") : options.link;
  if (!link.empty()) return link;
  if (!options.cores.empty()) return "udp";
  if (const auto control = backends::find_default_daemon(why_no_daemon)) return control->link;
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (!fs::exists(kServiceConfig, ignored) &&
      !fs::exists(fs::path(ipc::kDefaultSocket).parent_path(), ignored))
    why_no_daemon.clear();
  return "udp";
}

std::string chosen_link(const NodeOptions& options) {
  std::string why;
  std::string link = chosen_link(options, why);
  if (!why.empty()) warn("using link udp, because of this: " + why);
  return link;
}

void warn(const std::string& line) { fmt::print(stderr, "tagwire: {}\n", base::printable(line)); }

std::string_view daemon_news(const Completion& done) {
  if (done.status == Status::ok) return "the daemon is back";
  return done.status == Status::daemon_stopping ? "the daemon is stopping"
                                                : "the daemon has gone; waiting for it";
}

}  // namespace tagwire::tool
