// The daemon's metrics about its clients, which any thread may read.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "engine/pollers/served_endpoint.hpp"
#include "telemetry/report.hpp"

namespace tagwire::daemon {

class ClientMetrics {
 public:
  // The payload that a client has moved, by whether it went through a copy.
  struct Traffic {
    std::uint64_t copied = 0;
    std::uint64_t direct = 0;
  };

  void attached(std::uint64_t client, const std::string& name);
  void left(std::uint64_t client);
  void refused() { ++refused_; }
  void faulted() { ++faults_; }
  // An endpoint must be removed before it is destroyed.
  void add_endpoint(std::uint64_t client, const pollers::ServedEndpoint& endpoint);
  void remove_endpoint(std::uint64_t client, const pollers::ServedEndpoint& endpoint);

  Traffic traffic_of(std::uint64_t client);
  void add_metrics(telemetry::Report& report);

 private:
  struct Client {
    std::string name;
    std::map<const pollers::ServedEndpoint*, Traffic> endpoints{};  // as last counted
    Traffic total{};
  };

  void count(Client& client);

  std::mutex mutex_;
  std::map<std::uint64_t, Client> clients_;
  std::map<std::string, Traffic> by_name_{{"other", {}}};
  std::uint64_t attached_ = 0;
  std::atomic<std::uint64_t> refused_{0};
  std::atomic<std::uint64_t> faults_{0};
};

}  // namespace tagwire::daemon
