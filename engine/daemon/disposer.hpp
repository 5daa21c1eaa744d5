// Lets go of what came from a client, on another thread.
#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::daemon {

// Closing a descriptor can block for as long as its sender likes, and so can closing a socket that has one in
// its queue. Freeing gigabytes of shared memory takes seconds. Each user gets a thread for this while there
// is something to do, so a user who blocks holds up nobody else. Copies of this object share their threads.
class Disposer {
 public:
  void dispose(uid_t user, std::shared_ptr<void> thing) const;
  void close(uid_t user, pmd_glue::UniqueFd descriptor) const {
    dispose(user, std::make_shared<pmd_glue::UniqueFd>(std::move(descriptor)));
  }
  // How many of a user's things wait behind the one in hand.
  [[nodiscard]] std::size_t backlog(uid_t user) const;

 private:
  struct Queue {
    std::deque<std::shared_ptr<void>> things;
    bool has_thread = false;
  };
  struct State {
    std::mutex mutex;
    std::map<uid_t, Queue> by_user;
  };

  static void run(State& state, uid_t user);

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace tagwire::daemon
