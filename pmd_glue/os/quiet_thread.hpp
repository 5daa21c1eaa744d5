// Starts a library thread with signals blocked, since those are for the program's own threads.
#pragma once

#include <csignal>
#include <system_error>
#include <thread>

namespace tagwire::pmd_glue {

// Blocks this thread's signals while it lives. A thread that starts meanwhile keeps them blocked.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    // It is raised by the thread's own access, and the daemon handles it.
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

// It is not joinable if it could not start.
template <class Run>
std::thread quiet_thread(const char* name, const Run& run) {
  const BlockedSignals blocked;
  try {
    std::thread thread(run);
    pthread_setname_np(thread.native_handle(), name);
    return thread;
  } catch (const std::system_error&) {
    return {};
  }
}

inline constexpr const char* kNoThread = "cannot start a thread; raise the limit on processes";

}  // namespace tagwire::pmd_glue
