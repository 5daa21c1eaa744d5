// The options of `tagwire demo`, and the messages between its two processes.
#pragma once

#include "apps/tool/calls.hpp"

namespace tagwire::tool {

struct DemoOptions {
  NodeOptions node;
  std::string file;  // empty for this program
  std::string out;
  bool json = false;
};

int run_demo(const DemoOptions& options);

namespace demo {

inline constexpr Tag kRequest{1};
inline constexpr Tag kReply{2};

enum class Verb : std::uint64_t {
  reserve,  // make room for `length` bytes; replies
  echo,     // replies
  put,      // a tagged read of the client's target, and nothing more
  get,      // a tagged write to it, and nothing more
  attempt,  // a tagged read that replies with its status
  intrude,  // the same from another endpoint
};

// 64 bytes, as is the reply.
struct Request {
  Verb verb{};
  Tag target{};
  std::uint64_t length = 0;
  std::uint64_t status = 0;
  std::array<std::uint64_t, 4> padding{};
};

void serve(Node& node, Endpoint& endpoint);

}  // namespace demo
}  // namespace tagwire::tool
