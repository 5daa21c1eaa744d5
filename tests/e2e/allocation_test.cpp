// Counts calls of the C library's allocator, which `new`, DPDK's drivers and the ciphers all end up in.
#include "tests/e2e/memif_pair.hpp"

namespace {
thread_local std::size_t allocations = 0;
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): glibc's own names
extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t count, std::size_t size);
void* __libc_realloc(void* memory, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

TAGWIRE_API void* malloc(std::size_t size) noexcept { return ++allocations, __libc_malloc(size); }
TAGWIRE_API void* calloc(std::size_t count, std::size_t size) noexcept {
  return ++allocations, __libc_calloc(count, size);
}
TAGWIRE_API void* realloc(void* memory, std::size_t size) noexcept {
  return ++allocations, __libc_realloc(memory, size);
}
TAGWIRE_API void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return ++allocations, __libc_memalign(alignment, size);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace tagwire {
namespace {

class DataPath : public MemifPair {
 protected:
  bool every_operation(std::span<std::byte> from, std::span<std::byte> to) {
    const std::array<std::span<std::byte>, 2> list{to.first(1), to.subspan(1)};
    const auto expose = [&](Access access) {
      return client.expose(from, {.peer = to_server, .access = access, .timeout = 20s}).tag();
    };
    const auto done = [&] { return both_succeed(client, server); };
    const auto unexpected = [&] {
      while (!server.peek(Tag{2})) client.poll({}), server.poll({});
      return true;
    };
    return server.receive(Tag{1}, list) && client.send(to_server, Tag{1}, from, {.level = Level::reusable}) &&
           done() && client.send(to_server, Tag{2}, from) && unexpected() && server.receive(Tag{2}, to) &&
           done() && server.read(to_client, expose(Access::read), to) && done() &&
           server.write(to_client, expose(Access::write), to) && done() &&
           server.cancel(server.receive(to)) && next(server, client).status == Status::cancelled &&
           on_a_region(from);
  }

  bool on_a_region(std::span<std::byte> data) {
    const Region region = server.open_region(file.bytes(), {.access = Access::all});
    const auto done = [&] { return next(client, server).status == Status::ok; };
    std::uint64_t old = 0;
    return client.write(to_server, region.key(), data) && done() &&
           client.read(to_server, region.key(), data) && done() &&
           client.atomic(to_server, region.key(), Atomic::of<std::uint64_t>(AtomicOp::add, 1, &old)) &&
           done() && client.commit(to_server, region.key(), std::array{Range{0, 8}}) && done() &&
           server.revoke(region) && next(server, client).kind == Kind::region &&
           server.receive_many(file.bytes().first(data.size())) && client.send(to_server, data) && done() &&
           next(server, client).kind == Kind::receive && next(server, client).kind == Kind::release;
  }

  ScratchFolder on_disk{"/var/tmp"};
  MappedFile file = first.map_file(on_disk / "file", 1 << 20);
};

TEST_F(DataPath, TakesNothingFromTheHeap) {
  const std::size_t at_start = allocations;
  Data from = pattern(1 << 20);
  Data to(from.size());
  ASSERT_GT(allocations, at_start) << "the count works";
  ASSERT_TRUE(every_operation(std::span(from).first(8), std::span(to).first(8)));

  const std::size_t before = allocations;
  bool succeeded = true;
  for (int round = 0; round < 50; ++round) {
    for (const std::size_t size : {64, 1024, 20000, 1 << 20})
      succeeded &= every_operation(std::span(from).first(size), std::span(to).first(size));
  }
  EXPECT_EQ(allocations - before, 0U);
  EXPECT_TRUE(succeeded);
}

}  // namespace
}  // namespace tagwire
