// The `pthread_atfork` handlers that count forks, and close descriptors in the child.
#include "pmd_glue/os/forks.hpp"

#include <pthread.h>
#include <sys/socket.h>

#include <mutex>
#include <vector>

namespace tagwire::pmd_glue {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<int> descriptors;
};

// Never destroyed, since a node may be a global too.
Registry& registry() {
  static auto* const kRegistry = new Registry;
  return *kRegistry;
}

void in_child() {
  ++ForkGuard::forks;
  for (const int descriptor : registry().descriptors) close(descriptor);
  registry().descriptors.clear();
  registry().mutex.unlock();
}

void watch_forks() {
  [[maybe_unused]] static const int kWatching =
      pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); }, in_child);
}

std::unique_lock<std::mutex> hold_off_forks() {
  watch_forks();
  return std::unique_lock(registry().mutex);
}

}  // namespace

ForkGuard::ForkGuard() { watch_forks(); }

ClosedInChild::ClosedInChild(int descriptor) : descriptor_(descriptor) {
  const auto lock = hold_off_forks();
  registry().descriptors.push_back(descriptor);
}

ClosedInChild::~ClosedInChild() {
  const auto lock = hold_off_forks();
  std::erase(registry().descriptors, descriptor_);
}

PrivateSocket::PrivateSocket() {
  const auto lock = hold_off_forks();
  fd_ = UniqueFd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (fd_) registry().descriptors.push_back(fd_.get());
}

PrivateSocket::~PrivateSocket() {
  const auto lock = hold_off_forks();
  std::erase(registry().descriptors, fd_.get());
  fd_.reset();
}

}  // namespace tagwire::pmd_glue
