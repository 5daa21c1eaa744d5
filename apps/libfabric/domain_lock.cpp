// Takes a domain at exit: it waits up to a second for another thread to leave its call.
#include "apps/libfabric/domain_lock.hpp"

#include <thread>

#include "pmd_glue/os/barrier.hpp"

namespace tagwire::fabric {

std::unique_lock<std::timed_mutex> DomainLock::seize() {
  using namespace std::chrono_literals;
  const auto give_up = std::chrono::system_clock::now() + 1s;
  std::unique_lock held(mutex_, give_up);
  if (!held || needs_mutex_.exchange(true)) return held;
  constexpr auto kFrom = pmd_glue::BarrierFrom::this_process;
  // Where the kernel refuses, a pause lets the other thread's store arrive.
  if (!pmd_glue::accept_barriers(kFrom) || !pmd_glue::impose_barrier(kFrom)) std::this_thread::sleep_for(1ms);
  while (in_call_) {
    if (std::chrono::system_clock::now() > give_up) return {};
    std::this_thread::yield();
  }
  return held;
}

}  // namespace tagwire::fabric
