// Queues each user's things, and runs a thread for the queue until it is empty.
#include "engine/daemon/disposer.hpp"

#include <tagwire/status.hpp>

#include "engine/runtime/threads.hpp"

namespace tagwire::daemon {

void Disposer::dispose(uid_t user, std::shared_ptr<void> thing) const try {
  const std::scoped_lock lock(state_->mutex);
  Queue& queue = state_->by_user[user];
  queue.things.push_back(std::move(thing));
  if (queue.has_thread) return;
  runtime::start_quiet_thread("tagwire-close", [state = state_, user] { run(*state, user); }).detach();
  queue.has_thread = true;
} catch (const Error&) {
  // With no thread to be had, it waits for the user's next.
  return;
}

void Disposer::run(State& state, uid_t user) {
  for (;;) {
    std::shared_ptr<void> thing;  // before the lock, so that it goes after that
    const std::scoped_lock lock(state.mutex);
    auto& things = state.by_user[user].things;
    if (things.empty()) {
      state.by_user.erase(user);
      return;
    }
    thing = std::move(things.front());
    things.pop_front();
  }
}

std::size_t Disposer::backlog(uid_t user) const {
  const std::scoped_lock lock(state_->mutex);
  const auto found = state_->by_user.find(user);
  return found != state_->by_user.end() ? found->second.things.size() : 0;
}

}  // namespace tagwire::daemon
