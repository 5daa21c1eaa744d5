// The findings of `tagwire check`, and the checks that add to them.
#pragma once

#include <vector>

#include "engine/daemon/control_server.hpp"

namespace tagwire::tool {

struct Findings {
  struct Finding {
    std::string name;
    std::string_view verdict;
    std::string detail;
    std::string cure;
  };

  void pass(const std::string& name, const std::string& detail) { all.push_back({name, "ok", detail, ""}); }
  void skip(const std::string& name, const std::string& detail) {
    all.push_back({name, "skipped", detail, ""});
  }
  void warn(const std::string& name, const std::string& detail, const std::string& cure) {
    all.push_back({name, "warning", detail, cure});
  }
  void fail(const std::string& name, const std::string& detail, const std::string& cure) {
    all.push_back({name, "failed", detail, cure});
    ++failures;
  }
  // These are for an error's text, which has the cure after its first semicolon.
  void warn(const std::string& name, const std::string& message) {
    warn(name, cause_in(message), cure_in(message));
  }
  void fail(const std::string& name, const std::string& message) {
    fail(name, cause_in(message), cure_in(message));
  }
  static std::string cause_in(const std::string& message) { return message.substr(0, message.find("; ")); }
  static std::string cure_in(const std::string& message) {
    return message.substr(std::min(cause_in(message).size() + 2, message.size()));
  }

  std::vector<Finding> all;
  int failures = 0;
};

// Reads files and asks the kernel, and opens no link. `towards` is a peer's IP address, or 0. `in_use` says
// that a daemon has the link already.
void check_machine(const NodeOptions& options, const Ip& towards, bool in_use, Findings& findings);
// Whether the user of the systemd unit can open the files that these options need.
void check_service_access(const NodeOptions& options, Findings& findings);
// Does what a daemon does as it starts, and undoes it.
void check_start(const daemon::Settings& settings, Findings& findings);
// These two ask a node that is open: whether each link is up, and whether each path to that peer works.
void check_links(const Node& node, Findings& findings);
void check_paths(const Node& node, Endpoint& endpoint, const Peer& peer, Findings& findings);
// Opens the link, and connects.
void check_peer(const NodeOptions& options, const std::string& address, Findings& findings);

}  // namespace tagwire::tool
