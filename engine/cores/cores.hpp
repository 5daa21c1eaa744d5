#pragma once

#include <tagwire/tagwire.hpp>

#include "engine/cores/polling_core.hpp"

namespace tagwire::cores {

// A link and its polling cores: the engine of a daemon, or of a node with cores of its own.
class Cores {
 public:
  struct Evict {
    void operator()(Tenant* tenant) const;
    PollingCore* core = nullptr;
  };
  // The endpoint ends with it, at once. It must go before this object does.
  using Tenancy = std::unique_ptr<Tenant, Evict>;

  // These two throw `Error`.
  explicit Cores(const NodeOptions& options);
  Tenancy admit(const EndpointOptions& options, const ClientMemory& memory, queues::Handles& handles);

  [[nodiscard]] NodeInfo info() const;
  // The totals, and each core's under `coreN.`.
  Counters counters();

  // Not while another thread uses this object.
  [[nodiscard]] const transport::Credentials& credentials() const { return credentials_; }
  void set_credentials(const transport::Credentials& credentials);

  [[nodiscard]] const std::vector<std::unique_ptr<PollingCore>>& all() const { return cores_; }
  [[nodiscard]] std::vector<host::Shard*> shards() const;
  // Runs `job` on one core after another.
  void on_each(const std::function<void(PollingCore&)>& job);
  void on_tenants(const std::function<void(Tenant&)>& job);

 private:
  std::string link_name_;
  transport::Credentials credentials_;
  std::vector<std::unique_ptr<PollingCore>> cores_;
};

inline PollingCore& core_of(const Cores::Tenancy& tenancy) { return *tenancy.get_deleter().core; }

}  // namespace tagwire::cores
