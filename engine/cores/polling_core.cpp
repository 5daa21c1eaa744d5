#include "engine/cores/polling_core.hpp"

#include <fmt/format.h>

#include "engine/host/links.hpp"
#include "engine/host/quiet_thread.hpp"

namespace tagwire::cores {
namespace {

// A client posts without a barrier, which would cost more than the post. So its work may become visible just
// after it has found no wish for the bell. The first sleep after that wish is short, and the next look finds
// it.
constexpr Duration kFirstSleep = std::chrono::microseconds(50);

}  // namespace

PollingCore::PollingCore(std::unique_ptr<pmd_glue::Link> link, std::size_t index, int cpu, bool spin)
    : shard_(std::move(link)), spin_(spin) {
  if (!bells_.add(shard_.mailbox().bell())) throw host::no_descriptor();
  thread_ = host::start_quiet_thread(fmt::format("tagwire-core{}", index).c_str(), [this] { run(); });
  if (cpu == pmd_glue::kAnyCpu) return;
  cpu_set_t set;
  CPU_ZERO(&set);
  if (cpu >= 0 && cpu < CPU_SETSIZE) CPU_SET(cpu, &set);
  if (pthread_setaffinity_np(thread_.native_handle(), sizeof set, &set) == 0) return;
  stop();
  throw Error(Error::Kind::configuration,
              fmt::format("cores: this process cannot run on CPU {}; choose from `lscpu -e`", cpu));
}

void PollingCore::stop() {
  call([this] { stopping_ = true; });
  thread_.join();
}

void PollingCore::admit(Tenant& tenant) {
  if (!bells_.add(tenant.doorbell())) throw host::no_descriptor();
  ++load_;
  call([&] {
    tenants_.push_back(&tenant);
    shard_.attach(tenant.attachment);
    bells_wanted_ = false;
  });
}

void PollingCore::evict(Tenant& tenant) {
  call([&] {
    std::erase(tenants_, &tenant);
    shard_.detach(tenant.attachment);
  });
  --load_;
  bells_.remove(tenant.doorbell());
}

void PollingCore::run() {
  while (!stopping_) {
    turns_.add();

    if (turn()) {
      shard_.stay_awake();
      bells_wanted_ = false;
    } else if (spin_ || stopping_) {
      _mm_pause();
    } else {
      rest();
    }
  }
}

bool PollingCore::turn() {
  bool active = false;
  for (Tenant* tenant : tenants_) active |= tenant->take_work(shard_);
  const auto datagrams = shard_.begin_turn(/*linger=*/false);
  // A program may give out a tag by any way at all, as soon as `expose` has returned.
  if (!datagrams.empty()) {
    for (Tenant* tenant : tenants_) tenant->take_work(shard_);
  }
  active |= shard_.end_turn(datagrams);
  for (Tenant* tenant : tenants_) active |= tenant->give_results();
  return active;
}

void PollingCore::rest() {
  Duration pause = shard_.pause(kNever);
  if (pause > host::Backoff::kYield && !std::exchange(bells_wanted_, true)) {
    for (Tenant* tenant : tenants_) tenant->ask_for_bell();
    pause = std::min(pause, kFirstSleep);
  }
  if (!host::idle_for(pause, bells_.descriptor(), shard_.link().descriptor())) return;
  bells_.clear();
  bells_wanted_ = false;
}

}  // namespace tagwire::cores
