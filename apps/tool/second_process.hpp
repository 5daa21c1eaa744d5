// Runs a server in a child process, on a private memif link with a key of its own.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>

#include "apps/tool/calls.hpp"
#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::tool {

// The child never outlives this object or this process. Make it before any node, since DPDK does not survive
// a fork.
class SecondProcess {
 public:
  static constexpr std::string_view kServerAddress = "127.0.0.1";

  // `serve` runs in the child, with an endpoint on the default port. With two CPUs, each process gets one.
  SecondProcess(NodeOptions options, const std::function<void(Node&, Endpoint&)>& serve);
  SecondProcess(const SecondProcess&) = delete;
  SecondProcess& operator=(const SecondProcess&) = delete;
  ~SecondProcess();

  // This process's end of the link. Throws what the child did, if it could not start.
  Node open_node();

  // Once the link is up its files are not needed, so an interrupted run leaves none.
  void remove_files();

 private:
  NodeOptions options_;
  std::filesystem::path folder_;
  pmd_glue::UniqueFd report_;
  pid_t child_ = -1;
};

}  // namespace tagwire::tool
