// Chooses how an operation's ordinary memory gets to the daemon, and copies a short source.
#include "engine/backends/queued/work_submitter.hpp"

namespace tagwire::backends {
namespace {

using Data = base::VerbTraits::Data;

// Up to this length, a copy costs less than waiting for the daemon to ask for it.
constexpr std::size_t kShort = BouncePool::kLargest;

}  // namespace

bool WorkSubmitter::fence_may_hold() {
  if (last_fence_ && !queues_.holds(*last_fence_) && queues_.layout().fenced.value == 0) last_fence_.reset();
  return last_fence_.has_value();
}

WorkSubmitter::Route WorkSubmitter::route_ordinary(base::WorkRequest& request, std::uint64_t ordinary,
                                                   Bytes& copy) {
  // Behind a fence, an earlier operation may yet change the source.
  const bool ready = base::traits_of(request.work.verb).data == Data::source &&
                     !request.work.has(base::Work::kFence) && !fence_may_hold();
  std::byte* next = ready && ordinary <= kShort ? copies_->take(ordinary) : nullptr;
  if (next == nullptr) return Route::lazy;
  copy = {next, ordinary};
  std::size_t left = ordinary;
  for (Range& segment : request.segments()) {
    // Another thread may have unshared an area since the count. Its segment then goes as lazy memory.
    if (areas_.find(segment) || segment.length > left) continue;
    std::ranges::copy(base::bytes_of(segment), next);
    segment = base::segment_of(next, segment.length);
    next += segment.length;
    left -= segment.length;
  }
  auto& copied = queues_.layout().copied.value;
  copied.store(copied.load(std::memory_order_relaxed) + ordinary, std::memory_order_relaxed);
  return Route::short_copy;
}

void WorkSubmitter::prepare_lazy(Entry& entry, const base::WorkRequest& request) {
  const base::Work& work = request.work;
  const Data data = base::traits_of(work.verb).data;
  const bool flushable = work.reach == base::Reach::backed_and_durable;
  if (data == Data::open || flushable) pending_.keep_buffers(entry, request);
  // A short destination can wait for the poll that takes its completion.
  const bool brief = data == Data::sink && !work.has(base::Work::kList) && work.buffer.length <= kShort;
  if (!brief || flushable) pending_.need_helper(entry);
}

}  // namespace tagwire::backends
