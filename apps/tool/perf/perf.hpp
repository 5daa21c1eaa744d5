// The options and the entry point of `tagwire perf`.
#pragma once

#include <vector>

#include "apps/tool/calls.hpp"

namespace tagwire::tool {

struct PerfOptions {
  NodeOptions node;
  std::string test;
  std::string listen;
  std::uint32_t threads = 1;
  std::string connect;
  std::string level;
  std::string folder = "/var/tmp";
  std::uint64_t size = 64;
  std::uint64_t spread = 0;
  std::uint32_t depth = 0;  // 0 to suit the test and the size
  double seconds = 2;
  std::uint64_t count = 0;  // if not 0, it replaces `seconds`
  std::uint32_t idle_targets = 0;
  std::uint32_t idle_peers = 0;
  bool classic = false;
  bool verify = false;
  bool json = false;
};

inline const std::vector<std::string> kLevelNames{"reusable", "received", "visible", "persistent"};

// The tests' names, with commas between.
std::string perf_test_names();

int run_perf(const PerfOptions& options);

}  // namespace tagwire::tool
