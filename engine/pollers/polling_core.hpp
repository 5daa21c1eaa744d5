// A thread that runs one shard, and serves the rings of its endpoints.
#pragma once

#include <functional>
#include <mutex>

#include "engine/pollers/served_endpoint.hpp"
#include "pmd_glue/os/wake_set.hpp"
#include "telemetry/counter.hpp"

namespace tagwire::pollers {

class PollingCore {
 public:
  // Throws `Error`.
  PollingCore(std::unique_ptr<pmd_glue::Link> link, std::size_t index, int cpu, bool spin);
  PollingCore(const PollingCore&) = delete;
  PollingCore& operator=(const PollingCore&) = delete;
  ~PollingCore() { stop(); }

  // Runs `job` on the core between two turns, and waits for it. It should be short. It may throw.
  void call(const std::function<void()>& job) { shard_.mailbox().call(job); }
  // It moves at least ten times a second.
  [[nodiscard]] std::uint64_t turns() const { return turns_.value(); }

  // These two use `call`.
  void admit(ServedEndpoint& served);
  void evict(ServedEndpoint& served);
  [[nodiscard]] std::size_t load() const { return load_; }

  // For jobs, but for what `Shard` and `Link` allow any thread.
  [[nodiscard]] runtime::Shard& shard() { return shard_; }
  [[nodiscard]] const std::vector<ServedEndpoint*>& endpoints() const { return endpoints_; }

 private:
  void run();

  bool turn();
  void rest();
  void stop();

  runtime::Shard shard_;
  bool spin_;
  std::vector<ServedEndpoint*> endpoints_;
  bool bells_wanted_ = false;  // every client has been asked to ring
  telemetry::Counter turns_;
  pmd_glue::WakeSet bells_;

  std::atomic<std::size_t> load_{0};
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace tagwire::pollers
