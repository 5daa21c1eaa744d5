// A fixture of one daemon on loopback, in the test's process.
#pragma once

#include <gtest/gtest.h>

#include "tests/e2e/daemon_thread.hpp"
#include "tests/e2e/waiting.hpp"
#include "tests/patterns.hpp"
#include "tests/scratch_folder.hpp"

namespace tagwire {

class Daemon : public testing::Test {
 protected:
  void start(const daemon::Quotas& quotas = {}) {
    running.reset();
    running.emplace(daemon::Settings{.node = {.link = "udp", .address = bound, .key_file = folder.key_file()},
                                     .socket = folder / "socket",
                                     .quotas = quotas});
  }
  void restart(const daemon::Quotas& quotas = {}) {
    running->stop();
    start(quotas);
  }
  Node attach(NodeOptions options = {}) {
    options.link = "daemon:" + folder / "socket";
    return Node::open(options);
  }

  // Whether a well-behaved client is served.
  bool serves() {
    Endpoint endpoint = attach().endpoint();
    const Data data = pattern(100'000);
    Data got(data.size());
    return endpoint.receive(got) && endpoint.send(Peer(endpoint.address()), data) && succeeds(endpoint, 2) &&
           same(got, data);
  }

  static std::string error_of(const std::function<void()>& call) {
    try {
      call();
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }
  static bool refuses(const std::function<void()>& call, std::string_view words) {
    const std::string error = error_of(call);
    return error.find(words) != std::string::npos && error.starts_with("daemon:");
  }

  std::string bound = "127.0.0.1";
  ScratchFolder folder;
  std::optional<DaemonThread> running;
};

}  // namespace tagwire
