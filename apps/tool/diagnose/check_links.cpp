// Checks each link of a node that is open, and each path to a peer.
#include "apps/tool/diagnose/findings.hpp"
#include "apps/tool/diagnose/inspection.hpp"
#include "apps/tool/probes.hpp"

namespace tagwire::tool {

void check_links(const Node& node, Findings& findings) {
  const Json links = ask(node, "show links").at("rows");
  for (const Json& link : links) {
    const std::string name = link.value("link", "");
    const std::string problem = link.value("problem", "");
    const int silent = link.value("paths_down", 0);
    if (link["status"] != "up") {
      findings.fail("link", name + " is down" + (problem.empty() ? "" : ": " + Findings::cause_in(problem)),
                    "run `sudo tagwire check --config /etc/tagwire/tagwired.toml`, and check the cable");
    } else if (!problem.empty()) {
      findings.fail("address", fmt::format("{}: {}", name, problem), "give one of them another address");
    } else if (silent > 0) {
      findings.fail(
          "link",
          fmt::format("{} is up, but {} of its paths {} silent", name, silent, silent == 1 ? "is" : "are"),
          "see `show paths` in `tagwire shell`, and check the switch and the cables of those peers");
    } else {
      findings.pass("link", (links.size() > 1 ? name : "it") + " is up");
    }
  }
}

void check_paths(const Node& node, Endpoint& endpoint, const Peer& peer, Findings& findings) {
  const auto paths = [&] {
    std::vector<Json> own;
    const Json all = ask(node, "show paths").at("rows");
    std::ranges::copy_if(all, std::back_inserter(own),
                         [&](const Json& row) { return row["endpoint"] == endpoint.address().port; });
    return own;
  };
  const auto is_up = [](const Json& path) { return path["status"] == "up"; };
  // Only a session that is at work opens its further paths and checks them.
  for (int round = 0; round < 100 && (round < 10 || !std::ranges::all_of(paths(), is_up)); ++round) {
    if (probe(endpoint, peer) != Status::ok) break;
    sleep_for(10ms);
  }
  const std::vector<Json> found = paths();
  const Json links = ask(node, "show links").at("rows");
  if (found.size() == 1 && links.size() == 1) return;
  for (const Json& path : found) {
    const std::string way = fmt::format("{} to {}", path.value("link", ""), path.value("to", ""));
    const char* const cure =
        "check the cables, the switch and the firewall on that way; two NICs of one host on one network need "
        "`sysctl "
        "net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.rp_filter=2`";
    if (is_up(path)) {
      findings.pass("path", fmt::format("{} works, with MTU {}", way, path.value("mtu", 0)));
    } else {
      path["status"] == "down" ? findings.fail("path", way + " is silent", cure)
                               : findings.warn("path", way + " is silent", cure);
    }
  }
  for (const Json& link : links) {
    if (std::ranges::none_of(found, [&](const Json& path) { return path["link"] == link["link"]; }))
      findings.warn(
          "path", fmt::format("{} has none to this peer", link.value("link", "")),
          "give the peer a link on that network too, and let both allow-lists have those addresses");
  }
}

}  // namespace tagwire::tool
