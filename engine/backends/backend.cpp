// The default behaviour of a back end for operator commands and for allocating memory.
#include "engine/backends/backend.hpp"

#include <sys/mman.h>

namespace tagwire::backends {

std::string NodeBackend::command(const std::string& /*line*/) {
  throw Error(Error::Kind::configuration, "this node has no polling core to ask; give it one");
}

std::byte* NodeBackend::allocate(std::size_t size) {
  void* const memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    throw Error(Error::Kind::system,
                "cannot allocate " + std::to_string(size) + " bytes; free other buffers");
  madvise(memory, size, MADV_HUGEPAGE);
  return static_cast<std::byte*>(memory);
}

void NodeBackend::free(Bytes memory) { munmap(memory.data(), memory.size()); }

}  // namespace tagwire::backends
