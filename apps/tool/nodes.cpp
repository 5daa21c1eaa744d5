// Chooses a tool's link, and words what a tool has to say about the daemon.
#include "apps/tool/nodes.hpp"

#include <filesystem>

#include "engine/base/text.hpp"
#include "engine/runtime/credentials.hpp"
#include "pmd_glue/default_link.hpp"

namespace tagwire::tool {

std::string chosen_link(const NodeOptions& options, std::string& why_no_daemon) {
  if (!options.link.empty()) return options.link;
  if (std::error_code ignored; pmd_glue::default_link() == "udp" &&
                               runtime::from_environment("TAGWIRE_LINK").empty() &&
                               std::filesystem::exists(kServiceConfig, ignored))
    why_no_daemon =
        "this host's daemon has not run since boot; start it with `systemctl enable --now tagwired`";
  return pmd_glue::default_link();
}

std::string chosen_link(const NodeOptions& options) {
  std::string why;
  std::string link = chosen_link(options, why);
  if (!why.empty()) warn("using link udp, because of this: " + why);
  return link;
}

void warn(const std::string& line) { fmt::print(stderr, "tagwire: {}\n", base::printable(line)); }

std::string_view daemon_news(const Completion& done) {
  return done.status == Status::ok ? "the daemon is back" : "the daemon has gone; waiting for it";
}

}  // namespace tagwire::tool
