// A fixture of two nodes in this process on a real memif link, polled in turn by the test's thread.
#pragma once

#include <gtest/gtest.h>

#include <tagwire/tagwire.hpp>

#include "tests/patterns.hpp"
#include "tests/scratch_folder.hpp"

namespace tagwire {

using namespace std::chrono_literals;

class MemifPair : public testing::Test {
 protected:
  Node open(const std::string& link = "") {
    return Node::open({.link = link.empty() ? "memif:" + folder / "link" : link,
                       .address = link.empty() ? "" : "127.0.0.1",
                       .key_file = folder.key_file()});
  }

  // The next completion of `endpoint`. Those of `other` wait in its queue.
  static Completion next(Endpoint& endpoint, Endpoint& other) {
    Completion done;
    for (const auto give_up = std::chrono::steady_clock::now() + 30s; endpoint.poll({&done, 1}) == 0;
         other.poll({})) {
      if (std::chrono::steady_clock::now() > give_up) throw std::runtime_error("no completion came");
    }
    return done;
  }

  // Whether each side's next completion is a success.
  static bool both_succeed(Endpoint& a, Endpoint& b) {
    return next(a, b).status == Status::ok && next(b, a).status == Status::ok;
  }

  ScratchFolder folder;
  Node first = open();
  std::optional<Node> second = open();
  Endpoint server = first.endpoint({.port = kDefaultPort, .linger = 0s});
  Endpoint client = second->endpoint({.linger = 0s});
  Peer to_server = client.peer("127.0.0.1");
  Peer to_client = Peer(client.address());
};

}  // namespace tagwire
