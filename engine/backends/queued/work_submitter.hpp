// Puts operations on the work ring.
#pragma once

#include "engine/backends/queued/bounce/bounce_pool.hpp"
#include "engine/backends/queued/bounce/bounce_worker.hpp"

namespace tagwire::backends {

// The descriptor goes on the ring as it is, except for its buffers. Those in shared memory become offsets. An
// ordinary one goes as lazy memory, unless it is a short source that can be copied at once.
class WorkSubmitter {
 public:
  // How an operation's ordinary memory gets to the engine.
  enum class Route : std::uint8_t { direct, short_copy, lazy };

  // `copies` is null if the engine reaches everything.
  WorkSubmitter(QueuePair& queues, PendingOps& pending, const SharedAreas* areas, BouncePool* copies)
      : queues_(queues), pending_(pending), areas_(areas), copies_(copies) {}

  // These two use nothing that the helper thread does. A `short_copy` has been made when the first returns,
  // and must be passed to `post` or `drop`.
  Route choose_route(base::WorkRequest& request, Bytes& copy) {
    std::uint64_t ordinary = 0;
    for (const Range segment : request.segments()) ordinary += areas_.find(segment) ? 0 : segment.length;
    return ordinary == 0 ? Route::direct : route_ordinary(request, ordinary, copy);
  }
  void drop(Bytes copy) {
    if (!copy.empty()) copies_->give_back(copy);
  }

  // The ring and the pending operations must have room.
  Operation post(base::WorkRequest& request, Route route, Bytes copy) {
    base::Work& work = request.work;
    if (work.verb == base::Verb::send && work.offset != 0) {
      Entry* const target = pending_.entries().find(work.offset);
      work.offset = target != nullptr ? pending_.entries().index_of(*target) + std::uint64_t{1} : 0;
    }
    Entry& entry = pending_.open({.context = request.context,
                                  .peer = work.peer(),
                                  .tag = Tag{work.name},
                                  .position = queues_.position(),
                                  .kind = base::traits_of(work.verb).last_kind,
                                  .completions = completions_of(work),
                                  .has_payload = work.payload > 0,
                                  .copy = copy});
    if (work.has(base::Work::kFence)) last_fence_ = entry.position;
    if (route == Route::lazy) prepare_lazy(entry, request);
    for (Range& segment : request.segments()) segment.offset = ring_offset(segment, copy);
    work.slot = pending_.entries().index_of(entry);
    queues_.offer_host(request);
    queues_.post(work, request.payload());
    return Operation(pending_.entries().handle_of(entry));
  }

  static std::uint8_t completions_of(const base::Work& work) {
    return work.verb == base::Verb::write && work.has(base::Work::kNotice) ? 2 : 1;
  }

 private:
  Route route_ordinary(base::WorkRequest& request, std::uint64_t ordinary, Bytes& copy);
  bool fence_may_hold();
  void prepare_lazy(Entry& entry, const base::WorkRequest& request);
  std::uint64_t ring_offset(Range segment, ConstBytes copy) {
    if (!copy.empty() && ipc::Window::of(copy).reaches(segment))
      return (ipc::kShortCopiesArea << ipc::kAreaShift) + (segment.offset - copies_->window().base);
    return areas_.find(segment).value_or(segment.offset | ipc::kLazy);
  }

  QueuePair& queues_;
  PendingOps& pending_;
  AreaView areas_;
  BouncePool* copies_;
  std::optional<std::uint32_t> last_fence_;  // its position on the ring, until it is known to have lifted
};

}  // namespace tagwire::backends
