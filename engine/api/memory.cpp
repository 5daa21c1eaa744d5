// The C API's calls that hand out special memory.
#include "engine/api/handles.hpp"
#include "engine/ipc/shared_memory.hpp"
#include "rma/adopted_mapping.hpp"
#include "rma/file_mapping.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): the name is the C API's
struct tw_memory : tagwire::pmd_glue::ForkGuard {
  explicit tw_memory(const tw_node& owner) : node(owner.backend), lock(owner.lock) {}

  std::shared_ptr<tagwire::backends::NodeBackend> node;
  std::shared_ptr<tagwire::api::CallLock> lock;
  std::shared_ptr<tagwire::rma::PersistentMapping> mapping;  // of a persistent file
  std::shared_ptr<std::byte> huge_pages;
  bool shared = false;  // those, or a pool of the program's
  tagwire::Bytes bytes;
};

namespace tagwire::api {
namespace {

using backends::NodeBackend;

template <class Map>
tw_memory* add_mapping(const tw_node* node, const std::string& what, Map map) {
  NodeBackend& backend = own_backend(node);
  auto memory = std::make_unique<tw_memory>(*node);
  try {
    memory->mapping = map();
  } catch (const std::runtime_error& error) {
    throw Error(Error::Kind::system, what + ": " + error.what());
  }
  backend.add_mapping(memory->mapping);
  memory->bytes = memory->mapping->bytes();
  return memory.release();
}

tw_memory* share(const tw_node* node, Bytes bytes, int file, std::uint64_t offset) {
  auto memory = std::make_unique<tw_memory>(*node);
  own_backend(node).share(bytes, file, offset);
  memory->shared = true;
  memory->bytes = bytes;
  return memory.release();
}

}  // namespace
}  // namespace tagwire::api

using namespace tagwire;
using namespace tagwire::api;

tw_status tw_memory_allocate(tw_node* node, size_t length, tw_memory** memory) {
  return produce(node, memory, [&] {
    auto made = std::make_unique<tw_memory>(*node);
    if (length > 0) made->bytes = {own_backend(node).allocate(length), length};
    return made.release();
  });
}

tw_status tw_memory_allocate_huge(tw_node* node, size_t length, tw_memory** memory) {
  if (length == 0) return tw_memory_allocate(node, length, memory);
  return produce(node, memory, [&] {
    const pmd_glue::UniqueFd file = ipc::make_sealed_file("tagwire-memory", length, /*huge=*/true);
    std::shared_ptr<std::byte> pages = ipc::map_shared(file.get(), {0, length});
    tw_memory* made = share(node, {pages.get(), length}, file.get(), 0);
    made->huge_pages = std::move(pages);
    return made;
  });
}

// The checks are the same in every mode, so that a program that works inline works with a daemon.
tw_status tw_memory_share(tw_node* node, void* data, size_t length, int memfd, uint64_t offset,
                          tw_memory** memory) {
  const Bytes bytes(static_cast<std::byte*>(data), length);
  return produce(node, memory, [&] {
    ipc::check_sealed_file(memfd, {offset, length});
    if (!rma::maps_file(bytes, memfd, offset)) {
      throw Error(
          Error::Kind::configuration,
          "the memory to share is not a mapping of that part of the memfd; map it with MAP_SHARED, and "
          "check the offset");
    }
    return share(node, bytes, memfd, offset);
  });
}

tw_status tw_memory_map_file(tw_node* node, const char* path, uint64_t length, tw_memory** memory) {
  return produce(path != nullptr ? node : nullptr, memory, [&] {
    return add_mapping(node, std::string("file ") + path, [&] { return rma::map_file(path, length); });
  });
}

tw_status tw_memory_adopt(tw_node* node, void* data, size_t length, tw_memory** memory) {
  const Bytes bytes(static_cast<std::byte*>(data), length);
  return produce(node, memory, [&] {
    tw_memory* made = add_mapping(node, "mapping", [&] { return rma::adopt_mapping(bytes); });
    made->bytes = bytes;
    return made;
  });
}

void* tw_memory_data(const tw_memory* memory) { return memory != nullptr ? memory->bytes.data() : nullptr; }
size_t tw_memory_length(const tw_memory* memory) { return memory != nullptr ? memory->bytes.size() : 0; }

void tw_memory_free(tw_memory* memory) {
  if (memory == nullptr || memory->inherited()) return;
  const std::unique_ptr<tw_memory> owned(memory);
  const auto held = hold(memory->lock);
  if (memory->mapping) {
    memory->node->remove_mapping(*memory->mapping);
  } else if (memory->shared) {
    memory->node->unshare(memory->bytes);
  } else if (!memory->bytes.empty()) {
    memory->node->free(memory->bytes);
  }
}
