// Checks the way to a peer: ARP, the handshake and the path MTU.
#include "apps/tool/diagnose/findings.hpp"
#include "apps/tool/diagnose/inspection.hpp"
#include "apps/tool/probes.hpp"
#include "engine/base/address_table.hpp"
#include "engine/runtime/key_file.hpp"
#include "pmd_glue/net/kernel_network.hpp"

namespace tagwire::tool {
namespace {

// False if ARP or neighbour discovery has had no answer.
bool check_arp(const Node& node, Address address, bool answered, Findings& findings) {
  const Json rows = ask(node, "show neighbour " + base::ip_of(address.ip).to_string()).at("rows");
  const std::string hop = rows.empty() ? "" : rows[0].value("next_hop", "");
  if (rows.empty()) {
    findings.skip("arp", "the way there has none");
  } else if (answered || rows[0]["mac"] != "unknown") {
    findings.pass("arp", fmt::format("{} is at {}", hop, rows[0].value("mac", "")));
  } else {
    findings.fail("arp", hop + " does not answer",
                  "check the address, the VLAN and the gateway, and run `tagwire check` there");
    return false;
  }
  return true;
}

void report_refusal(Status status, Address address, bool attached, Findings& findings) {
  const std::string name = address.to_string();
  if (status == Status::wrong_key)
    return findings.fail(
        "key", name + " has a different cluster key",
        attached ? fmt::format("copy {}'s `key_file` over this daemon's, and run `systemctl reload tagwired`",
                               base::ip_of(address.ip).to_string())
                 : fmt::format("run `scp {}:KEY_FILE cluster.key`, and give that as --key-file",
                               base::ip_of(address.ip).to_string()));
  if (status == Status::not_allowed)
    return findings.fail("key", "one side's allow-list lacks the other, or does not allow it at its address",
                         "run `tagwire keygen --public NODE_KEY_FILE >> ALLOW_LIST` for each side");
  if (status == Status::wrong_peer)
    return findings.fail(
        "key", "the host at that address has another node key than the address names",
        "check who has the address; `tagwire ping` without the key shows the one that it has");
  if (status == Status::unreachable)
    return findings.fail("peer", "no endpoint answers at " + name,
                         fmt::format("start tagwired or `tagwire perf --listen 0.0.0.0:{}` there, and let "
                                     "that UDP port and {} through its firewall",
                                     address.port, daemon::kPingPort));
  findings.fail(status == Status::wrong_security ? "key" : "peer",
                fmt::format("{}: {}", name, describe(status)));
}

// On `udp` it is that of the interface which leads to the peer, unless a lower one was given.
std::uint32_t own_mtu(const NodeInfo& info, std::uint32_t given, const Ip& peer) {
  if (!pmd_glue::Link::is_udp(info.daemon_link.empty() ? info.link : info.daemon_link)) return info.mtu;
  const pmd_glue::KernelNetwork kernel;
  const int index = kernel.route_to(peer).value_or(pmd_glue::KernelRoute{}).interface;
  const std::uint32_t most = !info.daemon_link.empty() ? info.mtu : (given != 0 ? given : pmd_glue::kMaxMtu);
  for (const pmd_glue::Interface& each : kernel.interfaces()) {
    if (each.index == index) return std::clamp(each.mtu, pmd_glue::kMinMtu, most);
  }
  return info.mtu;
}

void check_path_mtu(Node& node, Endpoint& endpoint, const Peer& peer, std::uint32_t own, Findings& findings) {
  const std::vector<std::byte> full(largest_probe(own, peer.address()));
  // The search takes a few round trips.
  for (int round = 0; round < 20; ++round) {
    if (const Status status = probe(endpoint, peer, full); status != Status::ok)
      return findings.fail("path mtu", std::string(describe(status)));
    sleep_for(5ms);
  }
  const Path path = endpoint.path(peer).value_or(Path{});
  const std::string lower = node.info().daemon_link.empty()
                                ? fmt::format("or give --mtu {}", path.mtu)
                                : fmt::format("or set mtu = {} for the daemon, and restart it", path.mtu);
  if (endpoint.counters().at("mtu_fallbacks") > 0) {
    findings.fail(
        "path mtu", fmt::format("both ends have a larger MTU, but the path drops packets above {}", path.mtu),
        fmt::format("run `ip link set PORT mtu {}` or the like on each switch and router between them, {}",
                    own, lower));
  } else if (path.mtu < own) {
    findings.warn("path mtu", fmt::format("the peer's MTU is {}, below this node's {}", path.mtu, own),
                  fmt::format("run `ip link set IFACE mtu {}` there, {}", own, lower));
  } else {
    findings.pass("path mtu", fmt::format("{} gets through, in {:.0f} us there and back", path.mtu,
                                          seconds(path.round_trip) * 1e6));
  }
}

}  // namespace

void check_peer(const NodeOptions& options, const std::string& text, Findings& findings) try {
  Node node = open_inspectable(options);
  // A NIC takes some seconds to find its carrier.
  sleep_for(150ms);
  for (const auto end = Clock::now() + 8s; !node.info().up && Clock::now() < end;) sleep_for(50ms);
  if (!node.info().up)
    return findings.fail("link", "the port is down",
                         "check the cable and the other end, and see `show port info` in `tagwire shell`");

  Endpoint endpoint = node.endpoint(kProbing);
  const auto [peer, status, took] = first_probe(endpoint, text);
  const Address address = peer.address();
  if (!check_arp(node, address, status != Status::unreachable, findings)) return;
  if (status != Status::ok)
    return report_refusal(status, address, !node.info().daemon_link.empty(), findings);
  findings.pass("key", "it agrees with the peer's, which is " +
                           format_key(endpoint.public_key(peer).value_or(PublicKey{})));
  check_path_mtu(node, endpoint, peer, own_mtu(node.info(), options.mtu, base::ip_of(address.ip)), findings);
  check_paths(node, endpoint, peer, findings);
} catch (const Error& error) {
  findings.fail("link", error.what());
}

}  // namespace tagwire::tool
