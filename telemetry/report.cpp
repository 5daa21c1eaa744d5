// Groups samples into metric families, and formats them as Prometheus text.
#include "telemetry/report.hpp"

#include <prometheus/text_serializer.h>

#include <limits>

namespace tagwire::telemetry {

using prometheus::MetricType;

void Report::begin(std::string_view name, std::string_view help) {
  families_.push_back({.name = "tagwire_" + std::string(name),
                       .help = std::string(help),
                       .type = name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge});
}

prometheus::ClientMetric& Report::add_sample(Labels labels) {
  prometheus::ClientMetric& sample = families_.back().metric.emplace_back();
  for (const auto& [name, value] : labels) sample.label.push_back({std::string(name), std::string(value)});
  return sample;
}

void Report::add(Labels labels, double value) {
  prometheus::ClientMetric& sample = add_sample(labels);
  sample.counter.value = sample.gauge.value = value;
}

void Report::add(Labels labels, const Latencies& latencies) {
  families_.back().type = MetricType::Histogram;
  auto& histogram = add_sample(labels).histogram;
  histogram.sample_sum = static_cast<double>(latencies.sum_ns) / 1e9;
  for (std::size_t bucket = 0; bucket < latencies.buckets.size(); ++bucket) {
    histogram.bucket.push_back({histogram.sample_count += latencies.buckets[bucket],
                                bucket < Latencies::kBounds
                                    ? static_cast<double>(Latencies::bound_ns(bucket)) / 1e9
                                    : std::numeric_limits<double>::infinity()});
  }
}

std::string Report::text() const { return prometheus::TextSerializer().Serialize(families_); }

}  // namespace tagwire::telemetry
