// Polls the endpoints that are bound to a queue or counter, and prepares them for a sleep.
#include "apps/libfabric/observer.hpp"

#include "apps/libfabric/rdm_endpoint.hpp"

namespace tagwire::fabric {

// A region's counter can be closed before the endpoints that it watches.
Observer::~Observer() {
  const auto held = domain->lock();
  while (!endpoints_.empty()) forget(*endpoints_.back());
}

void Observer::watch(RdmEndpoint& endpoint) {
  if (std::ranges::count(endpoints_, &endpoint) > 0) return;
  if (waiter.has_descriptor()) {
    static_cast<void>(endpoint.engine().prepare_wait());
    waiter.add(endpoint.engine().descriptor());
  }
  endpoints_.push_back(&endpoint);
  endpoint.observers.push_back(this);
}

void Observer::forget(RdmEndpoint& endpoint) {
  if (std::erase(endpoints_, &endpoint) > 0 && waiter.has_descriptor())
    waiter.remove(endpoint.engine().descriptor());
  std::erase(endpoint.observers, this);
}

void Observer::progress() {
  for (RdmEndpoint* endpoint : endpoints_) endpoint->progress();
}

bool Observer::prepare_sleep() {
  waiter.arm();
  return std::ranges::all_of(endpoints_,
                             [](RdmEndpoint* endpoint) { return endpoint->engine().prepare_wait(); });
}

}  // namespace tagwire::fabric
