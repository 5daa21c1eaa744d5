// The `pthread_atfork` handlers that close descriptors in the child.
#include "pmd_glue/os/closed_in_child.hpp"

#include <pthread.h>
#include <unistd.h>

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
  for (const int descriptor : registry().descriptors) close(descriptor);
  registry().descriptors.clear();
  registry().mutex.unlock();
}

}  // namespace

ClosedInChild::ClosedInChild(int descriptor) : descriptor_(descriptor) {
  [[maybe_unused]] static const int kWatching =
      pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); }, in_child);
  const std::scoped_lock lock(registry().mutex);
  registry().descriptors.push_back(descriptor);
}

ClosedInChild::~ClosedInChild() {
  const std::scoped_lock lock(registry().mutex);
  std::erase(registry().descriptors, descriptor_);
}

}  // namespace tagwire::pmd_glue
