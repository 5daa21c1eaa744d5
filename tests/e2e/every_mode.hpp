// A fixture of two nodes on a real memif link, in each mode.
#pragma once

#include <list>

#include <gtest/gtest.h>

#include "tests/e2e/daemon_thread.hpp"
#include "tests/e2e/waiting.hpp"
#include "tests/patterns.hpp"
#include "tests/scratch_folder.hpp"

namespace tagwire {

// The sanitizers take long over the tables of an endpoint of the usual size.
inline constexpr std::uint32_t kFew = 1 << 15;

enum class Mode : std::uint8_t { in_line, cores, daemon, daemon_shared };

class EveryMode : public testing::TestWithParam<Mode> {
 protected:
  // The nodes have different numbers of cores, and the link has one queue.
  Node open(std::size_t cores) {
    NodeOptions options{.link = "memif:" + folder / "link", .key_file = folder.key_file()};
#ifdef __SANITIZE_THREAD__
    // It cannot see the locks and rings of DPDK.
    options.link = "udp";
    options.address = "127.0.0.1";
    options.mtu = 1500;
#endif
    if (GetParam() != Mode::in_line) options.cores.assign(cores, -1);
    if (GetParam() < Mode::daemon) return Node::open(options);
    return Node::open(
        {.link = daemons.emplace_back(daemon::Settings{options, folder / std::to_string(cores)}).link});
  }

  // It lasts for the test.
  Bytes memory(Node& node, std::size_t size) {
    return GetParam() == Mode::daemon_shared ? shared.emplace_back(node.allocate(size)).bytes()
                                             : Bytes(ordinary.emplace_back(size));
  }
  Bytes filled(Node& node, std::size_t size, std::uint64_t seed = 1) {
    const Bytes bytes = memory(node, size);
    std::ranges::copy(pattern(size, seed), bytes.begin());
    return bytes;
  }
  static bool holds(ConstBytes bytes, std::uint64_t seed = 1) {
    return same({bytes.begin(), bytes.end()}, pattern(bytes.size(), seed));
  }

  void connect() {
    ASSERT_TRUE(client.send(to_server, {}) && server.receive({}) && succeeds(client) && succeeds(server));
  }

  ScratchFolder folder;
  ScratchFolder on_disk{"/var/tmp"};
  std::list<DaemonThread> daemons;
  Node first = open(2);
  Node second = open(1);
  std::list<Data> ordinary;
  std::vector<SharedBuffer> shared;
  Endpoint server = first.endpoint({.max_operations = kFew,
                                    .max_peers = 16,
                                    .unexpected_bytes = 1 << 20,
                                    .linger = 0s,
                                    .core = GetParam() == Mode::in_line ? 0 : 1});
  Endpoint client =
      second.endpoint({.max_operations = kFew, .max_peers = 16, .unexpected_bytes = 1 << 20, .linger = 0s});
  Peer to_server = Peer(server.address());
  Peer to_client = Peer(client.address());
};

}  // namespace tagwire
