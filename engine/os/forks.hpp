// A forked child has none of its parent's threads, and shares its queues and packet memory. So whatever it
// has inherited does nothing, not even when it is destroyed.
#pragma once

#include <atomic>
#include <memory>

#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::os {

// Tells whether an object was made by this process, or inherited from its parent.
class ForkGuard {
 public:
  ForkGuard();
  [[nodiscard]] bool inherited() const { return forks_ != forks.load(std::memory_order_relaxed); }

  // How many lie between the first process and this one.
  static inline std::atomic<unsigned> forks{0};

 private:
  unsigned forks_ = forks;
};

// A socket that a child closes at once, so that its other end hears of the parent's death.
class PrivateSocket {
 public:
  // A Unix SOCK_SEQPACKET socket, which is not open if there was no descriptor.
  PrivateSocket();
  PrivateSocket(const PrivateSocket&) = delete;
  PrivateSocket& operator=(const PrivateSocket&) = delete;
  ~PrivateSocket();

  [[nodiscard]] int get() const { return fd_.get(); }

 private:
  ForkGuard origin_;
  pmd_glue::UniqueFd fd_;
};

}  // namespace tagwire::os
