// What the bring-up commands share: a node that can be asked about itself, and its tables.
#pragma once

#include <atomic>

#include <nlohmann/json.hpp>

#include "apps/tool/nodes.hpp"

namespace tagwire::tool {

using Json = nlohmann::ordered_json;

// The daemon, or else a link with a polling core.
Node open_inspectable(NodeOptions options);
// By default the one at the usual socket.
Node attach_to_daemon(NodeOptions options);
// "daemon:SOCKET (af_xdp:eth1)", or the node's own link.
std::string link_of(const NodeInfo& info);

// A command for the engine. The answer has `rows`, and a count of those that were `omitted`.
Json ask(const Node& node, const std::string& line);
// In columns, under their keys.
std::vector<std::string> format_rows(const Json& rows);
void print_json_line(const Json& json);

// Set by SIGINT and SIGTERM, once they are caught.
inline std::atomic<bool> interrupted{false};
inline std::atomic<bool> terminated{false};  // by the second
void catch_interrupts();
// False if it was interrupted.
bool sleep_for(Clock::duration time);

}  // namespace tagwire::tool
