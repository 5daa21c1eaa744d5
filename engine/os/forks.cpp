// The `pthread_atfork` handlers that count forks, and close the library's private sockets in the child.
#include "engine/os/forks.hpp"

#include <pthread.h>
#include <sys/socket.h>

#include <mutex>
#include <vector>

namespace tagwire::os {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<int> sockets;
};

// Never destroyed, since a node may be a global too.
Registry& registry() {
  static auto* const kRegistry = new Registry;
  return *kRegistry;
}

void in_child() {
  ++ForkGuard::forks;
  for (const int socket : registry().sockets) close(socket);
  registry().sockets.clear();
  registry().mutex.unlock();
}

}  // namespace

ForkGuard::ForkGuard() {
  [[maybe_unused]] static const int kWatching =
      pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); }, in_child);
}

PrivateSocket::PrivateSocket() {
  const std::scoped_lock lock(registry().mutex);
  fd_ = pmd_glue::UniqueFd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (fd_) registry().sockets.push_back(fd_.get());
}

PrivateSocket::~PrivateSocket() {
  const std::scoped_lock lock(registry().mutex);
  std::erase(registry().sockets, fd_.get());
  fd_.reset();
}

}  // namespace tagwire::os
