// Words the provider's lines, and remembers which it has printed.
#include "apps/libfabric/notices.hpp"

#include <rdma/providers/fi_log.h>

#include <cstdio>

#include "apps/libfabric/fid.hpp"

namespace tagwire::fabric {
namespace {

// Past this many different lines, a process prints no more.
constexpr std::size_t kMostCauses = 16;

// None of this has a destructor, since libfabric cleans up as the process exits.
bool is_new(std::string_view cause) {
  static std::array<std::atomic<std::size_t>, kMostCauses> told;
  const std::size_t hash = std::hash<std::string_view>()(cause) | 1;
  for (auto& place : told) {
    if (std::size_t held = 0; place.compare_exchange_strong(held, hash) || held == hash) return held == 0;
  }
  return false;
}

void print(const std::exception& failure) { std::fprintf(stderr, "tagwire: %s\n", failure.what()); }

bool only_user_can_mend(Status status) {
  return status == Status::wrong_key || status == Status::wrong_security || status == Status::not_allowed ||
         status == Status::incompatible;
}

}  // namespace

void warn(const char* message) {
  if (fi_log_enabled(&provider(), FI_LOG_WARN, FI_LOG_CORE) != 0)
    fi_log(&provider(), FI_LOG_WARN, FI_LOG_CORE, "tagwire", 0, "%s\n", message);
}

void tell_user(const std::exception& failure) noexcept {
  if (is_new(failure.what())) print(failure);
}

void tell_user(const Completion& done, const Node& node) noexcept try {
  if (!only_user_can_mend(done.status) || !is_new(name(done.status))) return;
  std::string line = done.peer.address().to_string() + ": " + std::string(describe(done.status));
  if (done.status == Status::wrong_key) line += " (this host's is " + node.info().key_file + ")";
  // An `Error` makes its text safe for a terminal.
  print(Error(Error::Kind::configuration, line));
} catch (const std::exception& failure) {
  tell_user(failure);
}

}  // namespace tagwire::fabric
