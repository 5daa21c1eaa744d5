// Counts the clients and their traffic by name.
#include "engine/daemon/client_metrics.hpp"

namespace tagwire::daemon {
namespace {

// Further names are counted as "other".
constexpr std::size_t kNamed = 32;

}  // namespace

void ClientMetrics::attached(std::uint64_t client, const std::string& name) {
  const std::scoped_lock lock(mutex_);
  clients_.emplace(client, Client{name});
  ++attached_;
}

void ClientMetrics::left(std::uint64_t client) {
  const std::scoped_lock lock(mutex_);
  clients_.erase(client);
}

void ClientMetrics::add_endpoint(std::uint64_t client, const pollers::ServedEndpoint& endpoint) {
  const std::scoped_lock lock(mutex_);
  clients_.at(client).endpoints[&endpoint];
}

void ClientMetrics::remove_endpoint(std::uint64_t client, const pollers::ServedEndpoint& endpoint) {
  const std::scoped_lock lock(mutex_);
  count(clients_.at(client));
  clients_.at(client).endpoints.erase(&endpoint);
}

// The data path counts no direct bytes. They are what has been moved, less what has been copied.
void ClientMetrics::count(Client& client) {
  for (auto& [endpoint, before] : client.endpoints) {
    const base::Stats& stats = endpoint->attachment.engine->stats();
    const std::uint64_t moved = stats.bytes_sent.value() + stats.bytes_received.value();
    const std::uint64_t copied = std::max(before.copied, endpoint->service.copied());
    const std::uint64_t direct = std::max(before.direct, moved - std::min(moved, copied));
    if (copied == before.copied && direct == before.direct) continue;
    const bool named = !client.name.empty() && (by_name_.size() <= kNamed || by_name_.contains(client.name));
    for (Traffic* total : {&client.total, &by_name_[named ? client.name : "other"]}) {
      total->copied += copied - before.copied;
      total->direct += direct - before.direct;
    }
    before = {copied, direct};
  }
}

ClientMetrics::Traffic ClientMetrics::traffic_of(std::uint64_t client) {
  const std::scoped_lock lock(mutex_);
  const auto found = clients_.find(client);
  if (found == clients_.end()) return {};
  count(found->second);
  return found->second.total;
}

void ClientMetrics::add_metrics(telemetry::Report& report) {
  const std::scoped_lock lock(mutex_);
  std::map<std::string, std::uint64_t> shown{{"other", 0}};
  for (auto& [number, client] : clients_) {
    count(client);
    ++shown[!client.name.empty() && (shown.size() <= kNamed || shown.contains(client.name)) ? client.name
                                                                                            : "other"];
  }
  report.begin("clients", "Attached programs, by the name that each gives.");
  for (const auto& [name, count] : shown) report.add({{"name", name}}, count);
  report.begin("client_bytes_total",
               "Payload of programs, by name, and by whether it was copied or moved directly.");
  for (const auto& [name, traffic] : by_name_) {
    report.add({{"name", name}, {"path", "copied"}}, traffic.copied);
    report.add({{"name", name}, {"path", "direct"}}, traffic.direct);
  }
  report.begin("client_events_total",
               "Programs that attached or were refused, and endpoints lost to a client's fault.");
  report.add({{"event", "attached"}}, attached_);
  report.add({{"event", "refused"}}, refused_.load());
  report.add({{"event", "fault"}}, faults_.load());
}

}  // namespace tagwire::daemon
