// The plug-in of the nbdkit that `tagwire volume attach --nbd` starts. It passes each request on, and waits.
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <mutex>
#include <semaphore>

#include "apps/volume/client/nbd_slots.hpp"

// NOLINTBEGIN(cppcoreguidelines-macro-usage): nbdkit reads these
#define NBDKIT_API_VERSION 2
#define THREAD_MODEL NBDKIT_THREAD_MODEL_PARALLEL
// NOLINTEND(cppcoreguidelines-macro-usage)
#include <nbdkit-plugin.h>

namespace tagwire::volume {
namespace {

NbdSlots* shared = nullptr;
std::counting_semaphore<NbdSlots::kCount> free_slots{NbdSlots::kCount};
std::mutex slots_mutex;
std::uint64_t taken_slots = 0;

int take_slot() {
  free_slots.acquire();
  const std::scoped_lock lock(slots_mutex);
  const int index = std::countr_one(taken_slots);
  taken_slots |= std::uint64_t{1} << index;
  return index;
}

void give_back(int index) {
  const std::scoped_lock lock(slots_mutex);
  taken_slots &= ~(std::uint64_t{1} << index);
  free_slots.release();
}

// `from` has the data of a write, and `to` the room for a read.
int pass_on(Verb verb, std::uint32_t count, std::uint64_t offset, std::uint32_t flags,
            const void* from = nullptr, void* to = nullptr) {
  const int index = take_slot();
  NbdSlots::Slot& slot = shared->slots[index];
  std::byte* const data = shared->data[index].data();
  const std::uint32_t most = verb == Verb::read || verb == Verb::write ? kMaxTransfer : shared->max_zeroing;
  int error = 0;
  for (std::uint32_t done = 0, length = 1; error == 0 && length > 0 && (done < count || count == 0);
       done += length) {
    length = std::min(count - done, most);
    slot.request = {
        .verb = verb,
        .flags = static_cast<std::uint8_t>(((flags & NBDKIT_FLAG_FUA) != 0 ? Request::kDurable : 0) |
                                           ((flags & NBDKIT_FLAG_MAY_TRIM) != 0 ? Request::kUnmap : 0)),
        .length = length,
        .offset = offset + done};
    if (from != nullptr) std::copy_n(static_cast<const std::byte*>(from) + done, length, data);
    if (shared->posted.fetch_or(std::uint64_t{1} << index) == 0) eventfd_write(NbdSlots::kBell, 1);
    TEMP_FAILURE_RETRY(sem_wait(&slot.done));
    error = slot.error;
    if (to != nullptr && error == 0) std::copy_n(data, length, static_cast<std::byte*>(to) + done);
  }
  give_back(index);
  nbdkit_set_error(error);
  return error == 0 ? 0 : -1;
}

int start() {
  void* const memory =
      mmap(nullptr, sizeof(NbdSlots), PROT_READ | PROT_WRITE, MAP_SHARED, NbdSlots::kMemory, 0);
  if (memory == MAP_FAILED) {
    nbdkit_error("this plug-in is only for `tagwire volume attach --nbd`");
    return -1;
  }
  // With any gentler signal, nbdkit would wait for requests that nobody is left to answer.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  shared = static_cast<NbdSlots*>(memory);
  shared->ready = true;
  return 0;
}

// Every connection goes through one client, so a flush covers the writes of all.
nbdkit_plugin describe() noexcept {
  using Count = std::uint32_t;
  using Offset = std::uint64_t;
  using Flags = std::uint32_t;
  nbdkit_plugin own{};
  own.name = "tagwire";
  own.after_fork = start;
  own.open = [](int) -> void* { return shared; };
  own.get_size = [](void*) { return static_cast<std::int64_t>(shared->size); };
  own.can_write = own.can_flush = [](void*) { return shared->writable ? 1 : 0; };
  own.can_fua = [](void*) { return NBDKIT_FUA_NATIVE; };
  own.can_multi_conn = [](void*) { return 1; };
  own.pread = [](void*, void* to, Count count, Offset offset, Flags) {
    return pass_on(Verb::read, count, offset, 0, nullptr, to);
  };
  own.pwrite = [](void*, const void* from, Count count, Offset offset, Flags flags) {
    return pass_on(Verb::write, count, offset, flags, from);
  };
  own.flush = [](void*, Flags) { return pass_on(Verb::flush, 0, 0, 0); };
  own.trim = [](void*, Count count, Offset offset, Flags flags) {
    return pass_on(Verb::discard, count, offset, flags);
  };
  own.zero = [](void*, Count count, Offset offset, Flags flags) {
    return pass_on(Verb::write_zeroes, count, offset, flags);
  };
  return own;
}

nbdkit_plugin plugin = describe();

}  // namespace
}  // namespace tagwire::volume

using tagwire::volume::plugin;
NBDKIT_REGISTER_PLUGIN(plugin)
