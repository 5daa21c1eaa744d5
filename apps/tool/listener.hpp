// Opens the node and endpoint for `--listen ADDR`, and announces them on standard output.
#pragma once

#include <atomic>
#include <csignal>

#include "apps/tool/nodes.hpp"
#include "engine/base/address_table.hpp"
#include "engine/base/text.hpp"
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
  Listener(const NodeOptions& options, const std::string& text,
           std::optional<std::chrono::nanoseconds> dead_timeout = {})
      : address(Address::parse(text)),
        node(open_node(reattaching(at(options, address)))),
        endpoint(node.endpoint({.port = address.port, .dead_timeout = dead_timeout})) {
    stop_on_signals();
    if (const base::Host host = base::host_of(address.ip); host.keyed() && host.key != node.info().public_key)
      throw Error(Error::Kind::configuration,
                  "--listen names a key that is not this node's; give its --node-key-file");
  }

  void announce() const {
    const NodeInfo info = node.info();
    log_line(fmt::format(
        "listening on {}, link {}, {}, MTU {}{}", endpoint.address().to_string(), info.link, info.cipher,
        info.mtu,
        info.cores > 1 ? fmt::format(", steering {} ({})", info.steering, info.steering_reason) : ""));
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
  Endpoint endpoint;
};

}  // namespace tagwire::tool
