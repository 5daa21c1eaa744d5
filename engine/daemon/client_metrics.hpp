// The daemon's metrics about its clients, which any thread may read.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>

#include "telemetry/report.hpp"

namespace tagwire::daemon {

class ClientMetrics {
 public:
  void attached(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    ++by_name_[name];
    ++attached_;
  }
  void left(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    if (--by_name_[name] == 0) by_name_.erase(name);
  }
  void refused() { ++refused_; }
  void faulted() { ++faults_; }

  void add_metrics(telemetry::Report& report) {
    constexpr std::size_t kNamed = 32;
    const std::scoped_lock lock(mutex_);
    std::map<std::string, std::uint64_t> shown{{"other", 0}};
    for (const auto& [name, count] : by_name_)
      shown[shown.size() <= kNamed && !name.empty() ? name : "other"] += count;
    report.begin("clients", "Attached programs, by the name that each gives.");
    for (const auto& [name, count] : shown) report.add({{"name", name}}, count);
    report.begin("client_events_total",
                 "Programs that attached or were refused, and endpoints lost to a client's fault.");
    report.add({{"event", "attached"}}, attached_);
    report.add({{"event", "refused"}}, refused_.load());
    report.add({{"event", "fault"}}, faults_.load());
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::uint64_t> by_name_;
  std::uint64_t attached_ = 0;
  std::atomic<std::uint64_t> refused_{0};
  std::atomic<std::uint64_t> faults_{0};
};

}  // namespace tagwire::daemon
