// A polling core's main loop, and how it goes to sleep without missing a client's work.
#include "engine/pollers/polling_core.hpp"

#include <fmt/format.h>

#include "engine/os/quiet_thread.hpp"
#include "engine/runtime/links.hpp"

namespace tagwire::pollers {
namespace {

// A client posts without a barrier, which would cost more than the post. So its work may become visible just
// after it has found no wish for the bell. The first sleep after that wish is short, and the next look finds
// it.
constexpr Duration kFirstSleep = std::chrono::microseconds(50);

}  // namespace

PollingCore::PollingCore(std::unique_ptr<pmd_glue::Link> link, std::size_t index, int cpu, bool spin)
    : shard_(std::move(link)), spin_(spin) {
  if (!bells_.add(shard_.mailbox().bell())) throw runtime::no_descriptor();
  thread_ = os::start_quiet_thread(fmt::format("tagwire-core{}", index).c_str(), [this] { run(); });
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

void PollingCore::admit(ServedEndpoint& served) {
  if (!bells_.add(served.doorbell())) throw runtime::no_descriptor();
  ++load_;
  call([&] {
    endpoints_.push_back(&served);
    shard_.attach(served.attachment);
    bells_wanted_ = false;
  });
}

void PollingCore::evict(ServedEndpoint& served) {
  call([&] {
    std::erase(endpoints_, &served);
    shard_.detach(served.attachment);
  });
  --load_;
  bells_.remove(served.doorbell());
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
  for (ServedEndpoint* served : endpoints_) active |= served->take_work(shard_);
  const auto datagrams = shard_.begin_turn(/*linger=*/false);
  // A program may give out a tag by any way at all, as soon as `expose` has returned.
  if (!datagrams.empty()) {
    for (ServedEndpoint* served : endpoints_) served->take_work(shard_);
  }
  active |= shard_.end_turn(datagrams);
  for (ServedEndpoint* served : endpoints_) active |= served->give_results();
  return active;
}

void PollingCore::rest() {
  Duration pause = shard_.pause(kNever);
  if (pause > os::Backoff::kYield && !std::exchange(bells_wanted_, true)) {
    for (ServedEndpoint* served : endpoints_) served->ask_for_bell();
    pause = std::min(pause, kFirstSleep);
  }
  if (!os::idle_for(pause, bells_.descriptor(), shard_.link().descriptor())) return;
  bells_.clear();
  bells_wanted_ = false;
}

}  // namespace tagwire::pollers
