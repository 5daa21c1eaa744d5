// Opens the node and endpoints for `--listen ADDR`, and announces them on standard output.
#pragma once

#include <atomic>
#include <csignal>

#include "apps/service/members.hpp"
#include "apps/tool/nodes.hpp"
#include "engine/backends/queued/control_client.hpp"
#include "engine/base/address_table.hpp"
#include "engine/base/text.hpp"
#include "pmd_glue/link.hpp"
#include "pmd_glue/link_names.hpp"

namespace tagwire::tool {

inline void log_line(const std::string& line) {
  fmt::print("{}\n", base::printable(line));
  std::fflush(stdout);
}

inline void log_daemon_news(const Completion& done) { log_line(std::string(daemon_news(done))); }

inline std::atomic<bool> stop_requested{false};
inline void stop_on_signals(void (*handler)(int) = [](int) { stop_requested = true; }) {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, handler);
}

struct Listener {
  // With `own_nodes`, each member is to have a thread, and gets an inline node of its own if the link allows.
  Listener(const NodeOptions& options, const std::string& text, EndpointOptions endpoint,
           bool own_nodes = false)
      : address(Address::parse(text)), node(open(options, endpoint.members, own_nodes)) {
    for (endpoint.port = address.port; endpoint.member < endpoint.members; ++endpoint.member) {
      if (endpoint.member > 0 && node.info().cores == 0) more_nodes.push_back(open(options, 1, own_nodes));
      members.all.push_back(node_of(endpoint.member).endpoint(endpoint));
      endpoint.port = members.all.front().address().port;
    }
    stop_on_signals();
    if (const base::Host host = base::host_of(address.ip); host.keyed() && host.key != node.info().public_key)
      throw Error(Error::Kind::configuration,
                  "--listen names a key that is not this node's; give its --node-key-file");
  }

  void announce() const {
    const NodeInfo info = node.info();
    log_line(fmt::format(
        "listening on {}, link {}, {}, MTU {}{}", members.all.front().address().to_string(), info.link,
        info.cipher, info.mtu,
        info.cores > 1 ? fmt::format(", steering {} ({})", info.steering, info.steering_reason) : ""));
  }

  Node& node_of(std::size_t member) {
    return member > 0 && !more_nodes.empty() ? more_nodes[member - 1] : node;
  }

  // Each member's engine needs a thread to run on.
  [[nodiscard]] Node open(NodeOptions options, std::uint32_t count, bool own_nodes) const {
    options.link = chosen_link(options);
    const bool inline_will_do =
        own_nodes && options.metrics.empty() &&
        std::ranges::all_of(pmd_glue::split_links(options.link), pmd_glue::Link::is_udp);
    if (count > 1 && options.cores.empty() && !backends::names_daemon(options.link) && !inline_will_do)
      options.cores.assign(count, pmd_glue::kAnyCpu);
    return Node::open(reattaching(at(options, address)));
  }

  static NodeOptions at(NodeOptions options, Address address) {
    // A node with several links listens on all of them.
    if (const Ip ip = base::ip_of(address.ip);
        ip && options.address.empty() && pmd_glue::split_links(chosen_link(options)).size() == 1)
      options.address = ip.to_string();
    return options;
  }

  Address address;
  Node node;
  std::vector<Node> more_nodes;
  service::Members members;
};

}  // namespace tagwire::tool
