// Takes a domain at exit: it waits up to a second for another thread to leave its call.
#include "apps/libfabric/domain_lock.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

namespace tagwire::fabric {

std::unique_lock<std::timed_mutex> DomainLock::seize() {
  using namespace std::chrono_literals;
  const auto give_up = std::chrono::system_clock::now() + 1s;
  std::unique_lock held(mutex_, give_up);
  if (!held || needs_mutex_.exchange(true)) return held;
  const auto membarrier = [](int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; };
  // Where the kernel refuses, a pause lets the other thread's store arrive.
  if (!membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) || !membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
    std::this_thread::sleep_for(1ms);
  while (in_call_) {
    if (std::chrono::system_clock::now() > give_up) return {};
    std::this_thread::yield();
  }
  return held;
}

}  // namespace tagwire::fabric
