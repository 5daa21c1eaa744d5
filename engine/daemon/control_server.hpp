// The daemon's control plane, which admits clients and opens and closes their endpoints.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "engine/daemon/client_metrics.hpp"
#include "engine/daemon/control_listener.hpp"
#include "engine/daemon/ping_responder.hpp"
#include "engine/daemon/sealed_handover.hpp"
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
  bool answers_pings = false;
};

// One thread uses it, and never waits for a client. The clients' operations go straight to the polling cores.
class ControlServer {
 public:
  // A record is of what an owner has done, and is never to be left out.
  enum class Severity : std::uint8_t { detail, warning, record };
  using Log = std::function<void(Severity, const std::string&)>;

  struct Client : ControlListener::Connection {
    std::uint64_t number = 0;
    std::string name{};                                               // as it says, made printable
    std::shared_ptr<pollers::ClientMemory> memory{};                  // null until it has attached
    std::map<std::uint32_t, pollers::PollerPool::Lease> endpoints{};  // by `ipc::number_of`
    std::set<std::uint32_t> faulted{};                                // those that have been reported
  };
  // Throws `Error`.
  ControlServer(Settings settings, Log log);

  // Call `serve` when this is readable, and after `patience` at the latest.
  [[nodiscard]] int descriptor() const { return ready_.get(); }
  [[nodiscard]] Duration patience() const;
  void serve();
  // Call about once a second. It logs the endpoints that have newly broken the protocol.
  void tick();

  // Reads the key files again. If it throws `Error`, nothing has changed.
  void reload();

  // The steps of stopping, which are in stopping.cpp. The first admits no new client, endpoint or request.
  void drain();
  // Whether the transfers under way have ended. If so, no more work is taken from the rings.
  bool drained();
  // Tells the peers to wait for the next daemon. It has done so when it is `suspended`.
  void suspend();
  bool suspended();
  // Leaves each endpoint with its client, and lets the clients go.
  void hand_over();

  [[nodiscard]] pollers::PollerPool& cores() { return cores_; }
  [[nodiscard]] const std::map<int, Client>& clients() const { return clients_; }

 private:
  // The endpoint of a client that has gone, while it tells its peers.
  struct Orphan {
    pollers::PollerPool::Lease lease;
    Time deadline;
  };

  void open_responder();
  void accept_client();
  [[nodiscard]] std::optional<std::string> refusal_for(const ControlListener::Connection& connection) const;
  bool answer(Client& client);
  bool answer(Client& client, const std::string& text, std::span<const pmd_glue::UniqueFd> files);
  std::uint64_t share(Client& client, int file, const ipc::Request& request);
  void unshare(Client& client, std::uint64_t area);
  void hang_up(ControlListener::Connection& connection);
  bool attach(Client& client, const ipc::Request& request);
  bool open_endpoint(Client& client, const ipc::Request& request, std::span<const pmd_glue::UniqueFd> files);
  void hand_over(Client& client, std::uint32_t number, const pollers::PollerPool::Lease& lease);
  std::string command(const Client& client, const std::string& line);
  void release(Client& client, std::uint32_t number);
  void make_way(const Client& client, const EndpointOptions& options);
  void drop_client(Client& client);
  void report_faults(Client& client);
  void note(Severity severity, const Client& client, const std::string& event) const;

  Settings settings_;
  Log log_;

  Disposer disposer_;
  ControlListener listener_;
  HandoverSeal seal_;
  pollers::PollerPool cores_;
  PingResponder responder_{cores_};
  bool responder_failed_ = false;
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
