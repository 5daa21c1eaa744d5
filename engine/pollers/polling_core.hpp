// A thread that runs one shard, and serves the rings of its endpoints.
#pragma once

#include <functional>
#include <mutex>

#include "engine/pollers/served_endpoint.hpp"
#include "pmd_glue/os/wake_set.hpp"
#include "telemetry/counter.hpp"

namespace tagwire::pollers {

// With few endpoints it looks at every work ring in each turn. With many it looks only at those that are
// awake, and the others' clients ring a doorbell. So a turn's cost does not grow with the idle endpoints.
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
  template <class Visit>
  void for_each_polled(Visit visit);
  void wake(std::uint16_t port);
  bool answer_bells();
  void set_crowded(bool crowded);
  void rest();
  void stop();

  runtime::Shard shard_;
  bool spin_;
  std::vector<ServedEndpoint*> endpoints_;
  bool crowded_ = false;
  Time next_bells_;
  bool bells_wanted_ = false;  // every client has been asked to ring
  Barriers barriers_;
  telemetry::Counter turns_;
  pmd_glue::WakeSet bells_;

  std::atomic<std::size_t> load_{0};
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace tagwire::pollers
