// Turns the cores' counters into a node's Prometheus metrics, which docs/metrics.md describes.
#pragma once

#include "engine/runtime/shard.hpp"
#include "telemetry/report.hpp"

namespace tagwire::monitor {

// There is a snapshot for each core.
void add_metrics(telemetry::Report& report, const NodeInfo& node, pmd_glue::Link& link,
                 std::span<const runtime::Snapshot> cores);

// Its address, or "other".
std::string name_of(const base::PeerTraffic& peer);

}  // namespace tagwire::monitor
