// A polling core's main loop, and how it goes to sleep without missing a client's work.
#include "engine/pollers/polling_core.hpp"

#include <fmt/format.h>

#include "engine/runtime/links.hpp"
#include "engine/runtime/threads.hpp"

namespace tagwire::pollers {
namespace {

constexpr std::size_t kFewEndpoints = 16;
// How often a core that has many endpoints, and is not asleep, looks at their doorbells.
constexpr Duration kBellPeriod = std::chrono::microseconds(50);

}  // namespace

PollingCore::PollingCore(std::unique_ptr<pmd_glue::Link> link, std::size_t index, int cpu, bool spin)
    : shard_(std::move(link)), spin_(spin) {
  if (!bells_.add(shard_.mailbox().bell())) throw runtime::no_descriptor();
  thread_ = runtime::start_quiet_thread(fmt::format("tagwire-core{}", index).c_str(), [this] { run(); });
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
  if (!bells_.add(served.doorbell(), served.attachment.port)) throw runtime::no_descriptor();
  if (!served.attachment.internal) ++load_;
  call([&] {
    endpoints_.push_back(&served);
    shard_.attach(served.attachment);
    bells_wanted_ = false;
    if (crowded_) return served.rest_on_bell(&barriers_);
    if (endpoints_.size() > kFewEndpoints) set_crowded(true);
  });
}

void PollingCore::set_crowded(bool crowded) {
  crowded_ = crowded;
  for (ServedEndpoint* each : endpoints_) {
    each->rest_on_bell(crowded ? &barriers_ : nullptr);
    shard_.wake(each->attachment);
  }
}

void PollingCore::evict(ServedEndpoint& served) {
  call([&] {
    std::erase(endpoints_, &served);
    shard_.detach(served.attachment);
    if (crowded_ && endpoints_.size() <= kFewEndpoints) set_crowded(false);
  });
  if (!served.attachment.internal) --load_;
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

template <class Visit>
void PollingCore::for_each_polled(Visit visit) {
  if (!crowded_) {
    for (ServedEndpoint* served : endpoints_) visit(*served);
    return;
  }
  for (const runtime::Attachment* each : shard_.endpoints().awake())
    visit(static_cast<ServedEndpoint&>(*each->caller));
}

void PollingCore::wake(std::uint16_t port) {
  for (runtime::Attachment* each : shard_.endpoints().on(port)) shard_.wake(*each);
}

bool PollingCore::answer_bells() {
  next_bells_ = shard_.turned_at() + kBellPeriod;
  barriers_.impose_if_wanted();
  return bells_.collect([this](std::uint32_t port) { wake(static_cast<std::uint16_t>(port)); });
}

bool PollingCore::turn() {
  bool active = crowded_ && shard_.turned_at() >= next_bells_ && answer_bells();
  for_each_polled([&](ServedEndpoint& served) { active |= served.take_work(shard_); });
  const auto arrivals = shard_.begin_turn(/*linger=*/false);
  // A program may give out a tag by any way at all, as soon as `expose` has returned.
  if (!arrivals.empty()) {
    for (const pmd_glue::Arrival& arrival : crowded_ ? arrivals : arrivals.first(0)) wake(arrival.port);
    for_each_polled([&](ServedEndpoint& served) { served.take_work(shard_); });
  }
  active |= shard_.end_turn(arrivals);
  for_each_polled([&](ServedEndpoint& served) { active |= served.give_results(); });
  return active;
}

void PollingCore::rest() {
  const Duration pause = shard_.pause(kNever);
  if (pause > pmd_glue::Backoff::kYield && !std::exchange(bells_wanted_, true)) {
    for_each_polled([this](ServedEndpoint& served) { served.ask_for_bell(barriers_); });
    // One more turn then finds what was posted without a ring.
    return barriers_.impose_if_wanted();
  }
  if (!pmd_glue::idle_for(pause, bells_.descriptor(), shard_.link().descriptor())) return;
  answer_bells();
  bells_wanted_ = false;
}

}  // namespace tagwire::pollers
