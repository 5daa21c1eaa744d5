#include "apps/daemon/config.hpp"
#include "apps/tool/bring_up.hpp"
#include "apps/tool/findings.hpp"
#include "apps/tool/inspection.hpp"
#include "engine/base/text.hpp"

namespace tagwire::tool {

int run_check(const CheckOptions& options) {
  NodeOptions node = options.config.empty() ? options.node : tagwired::read_config(options.config).host.node;
  node.metrics.clear();
  node.link = chosen_link(node);
  const Address address = options.address.empty() ? Address{} : Address::parse(options.address);

  Findings findings;
  check_machine(node, address.ip, findings);
  if (address.ip != 0)
    findings.failures == 0 ? check_peer(node, address, findings)
                           : findings.skip("peer", "mend the failures first");

  if (options.json) {
    Json checks = Json::array();
    for (const auto& [name, verdict, detail, cure] : findings.all)
      checks.push_back({{"name", name}, {"verdict", verdict}, {"detail", detail}, {"cure", cure}});
    print_json_line({{"link", node.link}, {"ok", findings.failures == 0}, {"checks", checks}});
  } else {
    fmt::print("link {}\n", base::printable(node.link));
    for (const auto& [name, verdict, detail, cure] : findings.all) {
      fmt::print("{:<9}{:<12}{}\n", verdict == "failed" ? "FAILED" : verdict, name, base::printable(detail));
      if (!cure.empty()) fmt::print("{:>21}{}\n", "to mend: ", base::printable(cure));
    }
  }
  return findings.failures == 0 ? 0 : 1;
}

}  // namespace tagwire::tool
