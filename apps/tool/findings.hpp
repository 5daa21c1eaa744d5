#pragma once

#include <vector>

#include <tagwire/tagwire.hpp>

namespace tagwire::tool {

// What `tagwire check` has found.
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
  // For an error's text, which has the cure after its first semicolon.
  void fail(const std::string& name, const std::string& message) {
    const std::size_t split = message.find("; ");
    fail(name, message.substr(0, split), split != std::string::npos ? message.substr(split + 2) : "");
  }

  std::vector<Finding> all;
  int failures = 0;
};

// Reads files and asks the kernel, and opens no link. `towards` is a peer's IP address, or 0.
void check_machine(const NodeOptions& options, std::uint32_t towards, Findings& findings);
// Opens the link, and connects.
void check_peer(const NodeOptions& options, Address address, Findings& findings);

}  // namespace tagwire::tool
