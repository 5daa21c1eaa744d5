// What a volume's server counts, and its Prometheus metrics.
#pragma once

#include "apps/volume/protocol.hpp"
#include "telemetry/latencies.hpp"

namespace tagwire::volume {

struct Statistics {
  struct Command {
    std::uint64_t bytes = 0;
    telemetry::Latencies latencies;
  };

  // The first has no name, and only errors.
  using ByVolume = std::vector<std::pair<std::string, Statistics>>;
  static std::string text(const ByVolume& all);

  // `verb` is from `read` to `write_zeroes`.
  Command& of(Verb verb) { return commands[static_cast<int>(verb) - static_cast<int>(Verb::read)]; }
  void count(Problem problem) { ++errors[static_cast<int>(problem) - 1]; }

  std::array<Command, 5> commands;
  std::array<std::uint64_t, 12> errors{};
  std::uint64_t attachments = 0;
  std::uint64_t resumptions = 0;
  std::uint64_t size = 0;
  std::uint64_t under_way = 0;
  bool has_writer = false;
  bool served = false;
};

}  // namespace tagwire::volume
