// The report that `tagwire perf` and `tagwire volume bench` share.
#pragma once

#include <nlohmann/json.hpp>

#include "apps/tool/perf/run.hpp"

namespace tagwire::tool::perf {

struct Subject {
  std::string test;
  std::string variant;   // follows the test's name in the text
  std::string settings;  // follows the depth
  std::uint32_t mtu = 0;
  std::uint64_t size = 0;
  std::uint32_t depth = 0;
  bool pingpong = false;  // it moves its message twice, and reports each half
  nlohmann::ordered_json own_keys = nlohmann::ordered_json::object();
};

void print_report(const Subject& subject, const NodeInfo& info, const Result& result, bool as_json);

}  // namespace tagwire::tool::perf
