// Collects the samples of one Prometheus scrape.
#pragma once

#include <prometheus/metric_family.h>

#include <string>
#include <string_view>
#include <vector>

#include "telemetry/latencies.hpp"

namespace tagwire::telemetry {

// Each sample belongs to the family that was begun last.
class Report {
 public:
  using Labels = std::initializer_list<std::pair<std::string_view, std::string_view>>;

  // The name gets the prefix `tagwire_`, and its ending decides the type: a counter for `_total`, and else a
  // gauge until latencies are added.
  void begin(std::string_view name, std::string_view help);
  void add(Labels labels, double value);
  void add(Labels labels, std::uint64_t value) { add(labels, static_cast<double>(value)); }
  void add(Labels labels, const Latencies& latencies);

  // In Prometheus's text format.
  [[nodiscard]] std::string text() const;

 private:
  prometheus::ClientMetric& add_sample(Labels labels);

  std::vector<prometheus::MetricFamily> families_;
};

}  // namespace tagwire::telemetry
