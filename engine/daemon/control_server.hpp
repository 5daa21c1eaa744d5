// The daemon's control plane, which admits clients and opens and closes their endpoints.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "engine/daemon/client_metrics.hpp"
#include "engine/daemon/control_listener.hpp"
#include "engine/ipc/control_messages.hpp"
#include "engine/monitor/inspector.hpp"
#include "engine/monitor/monitor.hpp"
#include "engine/pollers/poller_pool.hpp"

namespace tagwire::daemon {

struct Quotas {
  std::uint32_t clients = 1024;
  std::uint32_t clients_per_user = 256;
  std::uint32_t endpoints = 64;  // of a client
  std::uint64_t memory_mib = 32 << 10;
  // An endpoint that asks for more gets these.
  std::uint32_t operations = 1U << 20;
  std::uint32_t peers = 1U << 16;
  std::uint64_t unexpected_mib = 256;
};

struct Settings {
  NodeOptions node;
  std::string socket;
  std::string group{};
  Quotas quotas{};
  bool metrics_optional = false;  // a warning will do if their address is taken
};

// One thread uses it, and never waits for a client. The clients' operations go straight to the polling cores.
class ControlServer {
 public:
  // A record is of what an owner has done, and is never to be left out.
  enum class Severity : std::uint8_t { detail, warning, record };
  using Log = std::function<void(Severity, const std::string&)>;

  struct Client : ControlListener::Connection {
    std::uint64_t number = 0;
    std::string name{};  // as it says, made printable
    pollers::ClientMemory memory{};
    std::map<std::uint16_t, pollers::PollerPool::Lease> endpoints{};  // by port
    std::set<std::uint16_t> faulted{};                                // those that have been reported
  };
  // Throws `Error`.
  ControlServer(Settings settings, Log log);

  // Call `serve` when this is readable, and after `patience` at the latest.
  [[nodiscard]] int descriptor() const { return ready_.get(); }
  [[nodiscard]] Duration patience() const;
  void serve();
  // Logs and counts the endpoints that have newly broken the protocol.
  void report_faults();

  // Reads the key files again. If it throws `Error`, nothing has changed.
  void reload();

  // The steps of draining: no new client or endpoint; see whether transfers are under way; close the
  // endpoints, which tells the peers; see whether that is done.
  void stop_admitting() {
    admitting_ = false;
    listener_.close();
  }
  bool busy();
  void retire();
  bool retired();

  [[nodiscard]] pollers::PollerPool& cores() { return cores_; }
  [[nodiscard]] const std::map<int, Client>& clients() const { return clients_; }

 private:
  // The endpoint of a client that has gone, while it tells its peers.
  struct Orphan {
    pollers::PollerPool::Lease lease;
    Time deadline;
  };

  void accept_client();
  [[nodiscard]] std::optional<std::string> refusal_for(const ControlListener::Connection& connection) const;
  bool answer(Client& client);
  bool attach(Client& client, const ipc::Request& request);
  bool open_endpoint(Client& client, EndpointOptions options);
  std::string command(const Client& client, const std::string& line);
  void release(Client& client, std::uint16_t port);
  void drop_client(Client& client);
  void report_faults(Client& client);
  void note(Severity severity, const Client& client, const std::string& event) const;

  Settings settings_;
  Log log_;

  ControlListener listener_;
  pollers::PollerPool cores_;
  pmd_glue::UniqueFd ready_;
  std::uint64_t last_number_ = 0;
  std::map<int, Client> clients_;  // by socket
  std::deque<Orphan> orphans_;
  std::atomic<bool> admitting_{true};
  ClientMetrics metrics_;
  monitor::Inspector inspector_{cores_};
  monitor::Monitor monitor_;
};

}  // namespace tagwire::daemon
