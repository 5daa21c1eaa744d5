// A forked child has none of its parent's threads, and shares its queues and packet memory. So whatever it
// has inherited does nothing, not even when it is destroyed.
#pragma once

#include <atomic>

#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::pmd_glue {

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

// While it lives, a forked child closes the descriptor at once, which O_CLOEXEC does only at `exec`. It does
// not own the descriptor, so destroy it before the owner. A child must destroy neither.
class ClosedInChild {
 public:
  explicit ClosedInChild(int descriptor);
  ClosedInChild(const ClosedInChild&) = delete;
  ClosedInChild& operator=(const ClosedInChild&) = delete;
  ~ClosedInChild();

 private:
  int descriptor_;
};

// A socket that a child closes at once, so that its other end hears of the parent's death. It is opened and
// closed while no thread can fork, so that no child ever keeps it.
class PrivateSocket {
 public:
  // A Unix SOCK_SEQPACKET socket, which is not open if there was no descriptor.
  PrivateSocket();
  PrivateSocket(const PrivateSocket&) = delete;
  PrivateSocket& operator=(const PrivateSocket&) = delete;
  ~PrivateSocket();

  [[nodiscard]] int get() const { return fd_.get(); }

 private:
  UniqueFd fd_;
};

}  // namespace tagwire::pmd_glue
