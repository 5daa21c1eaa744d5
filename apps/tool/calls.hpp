// Blocking calls for the tools, which turn a failure into an exception.
#pragma once

#include <sys/resource.h>

#include <fmt/format.h>

#include <tagwire/tagwire.hpp>

namespace tagwire::tool {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

inline Error failure(const std::string& message) { return {Error::Kind::system, message}; }
inline Error bad_usage(const std::string& message) { return {Error::Kind::configuration, message}; }

inline void must(const Operation& operation) {
  if (!operation) throw failure(fmt::format("an operation was refused: {}", describe(operation.status())));
}

inline void must_succeed(const Completion& done) {
  if (done.status == Status::ok) return;
  if (done.status == Status::daemon_lost) throw failure(std::string(describe(done.status)));
  throw failure(fmt::format("peer {}: {}", done.peer.address().to_string(), describe(done.status)));
}

// Only for operations that name their peer, since those end when the peer is lost.
inline Completion next_completion(Endpoint& endpoint) {
  Completion done;
  while (endpoint.wait({&done, 1}, 1s) == 0 || done.kind == Kind::daemon) {
  }
  return done;
}

// Waits for `count` successes, and returns the last.
inline Completion succeed(Endpoint& endpoint, int count = 1) {
  Completion done;
  for (; count > 0; --count) must_succeed(done = next_completion(endpoint));
  return done;
}

// A store holds many folders and files open, and a server of volumes two files for each.
inline void allow_many_open_files() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

// A plain struct as a message.
template <class T>
std::span<T> one(T& value) {
  return {&value, 1};
}

inline Clock::duration duration_of(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}
inline double seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

// Both directions together.
struct PacketCount {
  std::uint64_t data = 0;  // with a request or payload
  std::uint64_t all = 0;

  static PacketCount of(const Endpoint& endpoint) {
    const Counters counters = endpoint.counters();
    return {counters.at("data_packets_sent") + counters.at("data_packets_received"),
            counters.at("packets_sent") + counters.at("packets_received")};
  }
  PacketCount operator+(const PacketCount& other) const { return {data + other.data, all + other.all}; }
  PacketCount operator-(const PacketCount& earlier) const { return {data - earlier.data, all - earlier.all}; }
};

}  // namespace tagwire::tool
