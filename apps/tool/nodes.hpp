// Opens a tool's node, and says so if this host's daemon has not been started.
#pragma once

#include "apps/tool/calls.hpp"

namespace tagwire::tool {

inline constexpr const char* kServiceConfig = "/etc/tagwire/tagwired.toml";

// The link that a node with these options would have. If that is `udp` by default on a host that is set up
// for a daemon, `why_no_daemon` gets the reason.
std::string chosen_link(const NodeOptions& options, std::string& why_no_daemon);
// The same, with that reason on standard error.
std::string chosen_link(const NodeOptions& options);

inline Node open_node(NodeOptions options) {
  options.link = chosen_link(options);
  return Node::open(options);
}

// One line on standard error.
void warn(const std::string& line);

// For a tool that goes on when the daemon restarts.
inline NodeOptions reattaching(NodeOptions options) {
  options.reattach = true;
  return options;
}
// What a completion of `Kind::daemon` says, for a log.
std::string_view daemon_news(const Completion& done);

}  // namespace tagwire::tool
