// Reports a node's metrics and health.
#pragma once

#include <map>
#include <memory>

#include "engine/runtime/shard.hpp"
#include "telemetry/exporter.hpp"

namespace tagwire::telemetry {
class Report;
}  // namespace tagwire::telemetry

namespace tagwire::monitor {

// Reads `[HOST]:PORT`, `HOST` or `PORT`. Throws `Error`.
UdpAddress metrics_address(const std::string& text);

// Serves pages at such an address, or gives null for an empty one. Throws `Error`.
std::unique_ptr<telemetry::Exporter> start_exporter(const std::string& address,
                                                    telemetry::Exporter::Routes routes);

// One from each shard, made on its own thread. Throws `Error` if one does not answer.
std::vector<runtime::Snapshot> take_snapshots(std::span<runtime::Shard* const> shards);

// The refused handshakes that the shards remember, by IP address and reason. Throws `Error` in the same way.
using RefusedSources = std::map<std::pair<Ip, Status>, std::uint64_t>;
RefusedSources refused_sources(std::span<runtime::Shard* const> shards);

// Any thread may call it.
class Monitor {
 public:
  // What only a daemon has.
  struct Extras {
    std::function<void(telemetry::Report&)> add;
    std::function<bool()> admitting;
  };

  Monitor(NodeInfo node, std::vector<runtime::Shard*> shards, Extras extras = {});
  ~Monitor();

  // Does nothing for an empty address. Throws `Error`.
  void serve(const std::string& address);

  [[nodiscard]] std::string text() const { return text(take_snapshots(shards_)); }
  [[nodiscard]] std::string text(std::span<const runtime::Snapshot> cores) const;

 private:
  NodeInfo node_;
  std::vector<runtime::Shard*> shards_;
  Extras extras_;
  std::unique_ptr<telemetry::Exporter> exporter_;
};

}  // namespace tagwire::monitor
