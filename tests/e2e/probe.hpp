// What the files of `probe` share.
#pragma once

#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <functional>
#include <iostream>
#include <utility>

#include "tests/e2e/waiting.hpp"
#include "tests/patterns.hpp"

namespace tagwire {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;
using Clock = std::chrono::steady_clock;
// Each takes a link and a number.
using ProbeCommands = std::map<std::string, std::function<void(const std::string&, int)>>;

ProbeCommands limit_commands();
ProbeCommands cost_commands();
ProbeCommands host_commands();

inline void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}
inline void require(const Operation& posted, const char* what) { require(static_cast<bool>(posted), what); }

// The child exits with 0 when `body` returns.
inline pid_t start_child(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child != 0) return child;
  try {
    body();
  } catch (const std::exception& error) {
    std::cerr << "probe's child: " << error.what() << '\n';
    _exit(1);
  }
  _exit(0);
}

// As `waitpid` gives it, so 0 is success.
inline int status_of(pid_t child, int options = 0) {
  int status = 0;
  require(waitpid(child, &status, options) == child, "waitpid");
  return status;
}

// A line of /proc/self/status, such as "VmHWM:".
inline std::uint64_t own_kib(const std::string& key) {
  std::ifstream status("/proc/self/status");
  std::uint64_t value = 0;
  for (std::string word; status >> word && word != key;) {
  }
  require(static_cast<bool>(status >> value), "/proc/self/status");
  return value;
}

// Prints a line, and waits for the caller to look or act, and then to send one.
inline void hand_over(const std::string& line) {
  std::cout << line << '\n' << std::flush;
  std::cin.get();
}

}  // namespace tagwire
