// Opens the node and endpoint for `--listen ADDR`, and announces them on standard output.
#pragma once

#include <atomic>
#include <csignal>

#include "apps/tool/nodes.hpp"
#include "engine/base/host_table.hpp"
#include "engine/base/text.hpp"

namespace tagwire::tool {

inline void log_line(const std::string& line) {
  fmt::print("{}\n", base::printable(line));
  std::fflush(stdout);
}

struct Listener {
  Listener(const NodeOptions& options, const std::string& text)
      : address(Address::parse(text)),
        node(open_node(reattaching(at(options, address)))),
        endpoint(node.endpoint({.port = address.port})) {
    for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { stop = true; });
    const NodeInfo info = node.info();
    if (const auto* pin = base::HostTable::of_process().pin_of(address.ip);
        pin != nullptr && pin->key != info.public_key)
      throw Error(Error::Kind::configuration,
                  "--listen names a key that is not this node's; give its --node-key-file");
    log_line(fmt::format(
        "listening on {}, link {}, {}, MTU {}{}", endpoint.address().to_string(), info.link, info.cipher,
        info.mtu,
        info.cores > 1 ? fmt::format(", steering {} ({})", info.steering, info.steering_reason) : ""));
  }

  static NodeOptions at(NodeOptions options, Address address) {
    if (const Ip ip = base::ip_of(address.ip); ip && options.address.empty())
      options.address = ip.to_string();
    return options;
  }

  static inline std::atomic<bool> stop{false};
  Address address;
  Node node;
  Endpoint endpoint;
};

}  // namespace tagwire::tool
