// `tagwire check`: runs the checks of this machine and of a peer, and prints the findings.
#include <filesystem>

#include "apps/daemon/config.hpp"
#include "apps/tool/diagnose/bring_up.hpp"
#include "apps/tool/diagnose/findings.hpp"
#include "apps/tool/diagnose/inspection.hpp"
#include "engine/backends/queued/control_client.hpp"
#include "engine/base/address_table.hpp"
#include "engine/base/text.hpp"

namespace tagwire::tool {
namespace {

// Empty if it admits this user.
std::string refusal_by(const std::string& link) try {
  const backends::ControlClient control(link);
  return "";
} catch (const Error& error) {
  return error.what();
}

}  // namespace

int run_check(const CheckOptions& options) {
  daemon::Settings settings = options.config.empty() ? daemon::Settings{.node = options.node}
                                                     : tagwired::read_config(options.config).host;
  NodeOptions node = settings.node;
  node.metrics.clear();
  std::string why_no_daemon;
  const std::string link = node.link = chosen_link(node, why_no_daemon);
  const Ip peer = options.address.empty() ? Ip() : base::ip_of(Address::parse(options.address).ip);

  Findings findings;
  std::error_code ignored;
  if (!why_no_daemon.empty()) findings.warn("daemon", why_no_daemon);
  const NodeOptions attached{.link = "daemon:" + settings.socket};
  const bool in_use = !options.config.empty() && refusal_by(attached.link).empty();
  check_machine(node, peer, in_use, findings);
  if (std::filesystem::equivalent(options.config, kServiceConfig, ignored))
    check_service_access(node, findings);
  if (in_use) {
    check_machine(node = attached, peer, false, findings);
  } else if (!backends::names_daemon(link)) {
    settings.node.link = link;
    findings.failures == 0 ? check_start(settings, findings)
                           : findings.skip("start", "mend the failures first");
  }
  if (peer)
    findings.failures == 0 ? check_peer(node, options.address, findings)
                           : findings.skip("peer", "mend the failures first");

  if (options.json) {
    Json checks = Json::array();
    for (const auto& [name, verdict, detail, cure] : findings.all)
      checks.push_back({{"name", name}, {"verdict", verdict}, {"detail", detail}, {"cure", cure}});
    print_json_line({{"link", link}, {"ok", findings.failures == 0}, {"checks", checks}});
  } else {
    fmt::print("link {}\n", base::printable(link));
    for (const auto& [name, verdict, detail, cure] : findings.all) {
      fmt::print("{:<9}{:<12}{}\n", verdict == "failed" ? "FAILED" : verdict, name, base::printable(detail));
      if (!cure.empty()) fmt::print("{:>21}{}\n", "to mend: ", base::printable(cure));
    }
  }
  return findings.failures == 0 ? 0 : 1;
}

}  // namespace tagwire::tool
