// What a completion queue and a counter share: the endpoints that they poll, and a way to sleep on them.
#pragma once

#include "apps/libfabric/domain.hpp"
#include "apps/libfabric/waiter.hpp"

namespace tagwire::fabric {

// All but `wait` is for the holder of the domain's lock.
class Observer {
 public:
  Observer(Domain& owner, fi_wait_obj kind) : domain(owner), waiter(kind) {}
  ~Observer();

  void watch(RdmEndpoint& endpoint);
  void forget(RdmEndpoint& endpoint);
  void progress();
  // Call after a poll that found nothing. A caller that spins then gives way to whatever shares its CPU.
  void note_idle() {
    ++idle_polls_;
    if (idle_polls_ > kSpins && idle_polls_ % 16 == 0) std::this_thread::yield();
  }
  void note_busy() { idle_polls_ = 0; }
  // False if an endpoint has completions after all.
  bool prepare_sleep();

  const Bound<Domain> domain;
  Waiter waiter;

 private:
  static constexpr unsigned kSpins = 256;

  std::vector<RdmEndpoint*> endpoints_;
  unsigned idle_polls_ = 0;
};

}  // namespace tagwire::fabric
