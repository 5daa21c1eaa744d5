// A link and its polling cores, for a daemon or for a node with cores of its own.
#pragma once

#include <tagwire/tagwire.hpp>

#include "engine/pollers/polling_core.hpp"
#include "engine/runtime/identity.hpp"

namespace tagwire::pollers {

class PollerPool {
 public:
  struct Evict {
    void operator()(ServedEndpoint* served) const;
    PollingCore* core = nullptr;
  };
  // The endpoint ends with it, at once. It must go before this object does.
  using Lease = std::unique_ptr<ServedEndpoint, Evict>;

  // These two throw `Error`. `node_key` is for options that name none, in place of a random one.
  explicit PollerPool(const NodeOptions& options, const crypto::Secret* node_key = nullptr);
  Lease admit(const EndpointOptions& options, const ServedEndpoint::Client& client, ipc::Handles& handles,
              const runtime::Identity& identity = {});

  [[nodiscard]] NodeInfo info() const;
  [[nodiscard]] const std::string& link_name() const { return link_name_; }
  // The totals, and each core's under `coreN.`.
  Counters counters();

  // Not while another thread uses this object.
  [[nodiscard]] const transport::Credentials& credentials() const { return credentials_; }
  void set_credentials(const transport::Credentials& credentials);

  [[nodiscard]] const std::vector<std::unique_ptr<PollingCore>>& all() const { return cores_; }
  [[nodiscard]] std::vector<runtime::Shard*> shards() const;
  // Runs `job` on one core after another.
  void on_each(const std::function<void(PollingCore&)>& job);
  void on_endpoints(const std::function<void(ServedEndpoint&)>& job);

 private:
  std::string link_name_;
  transport::Credentials credentials_;
  std::string key_file_;
  std::vector<std::unique_ptr<PollingCore>> cores_;
};

inline PollingCore& core_of(const PollerPool::Lease& lease) { return *lease.get_deleter().core; }

}  // namespace tagwire::pollers
