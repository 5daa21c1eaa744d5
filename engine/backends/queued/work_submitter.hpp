#pragma once

#include "engine/backends/queued/bounce/bounce_worker.hpp"
#include "engine/ipc/verbs.hpp"

namespace tagwire::backends {

// What the engine does with a buffer.
enum class Use : std::uint8_t {
  source,
  sink,
  open,  // to a peer, for one of reading and writing
  open_both,
};

// Puts an operation on the work queue. A buffer that the engine cannot reach is replaced by a copy.
class WorkSubmitter {
 public:
  WorkSubmitter(QueuePair& queues, PendingOps& pending, ipc::Window window)
      : queues_(queues), pending_(pending), window_(window) {}

  template <class Byte>
  [[nodiscard]] bool reaches(const BasicBuffers<Byte>& buffers) const {
    return std::ranges::all_of(buffers.segments(), [this](ConstBytes each) { return window_.reaches(each); });
  }

  // `payload` is for work that has no list.
  template <class Byte>
  Operation post(ipc::Work& work, std::uint64_t context, const BasicBuffers<Byte>& buffers, Use use,
                 ConstBytes payload = {}) {
    const auto segments = buffers.segments();
    if (!ops::valid(buffers)) return Status::invalid_argument;
    const bool direct = reaches(buffers);
    if (!direct && use == Use::source && pending_.awaits_fetch(buffers, work.has(ipc::kFence)))
      return Status::try_again;
    // The engine must use shared segments in place, in their turn among the other operations. A target or
    // region is copied whole, at each use by a peer.
    const auto in_place = [this](ConstBytes each) { return !each.empty() && window_.reaches(each); };
    if (segments.size() > 1 && (direct || (use < Use::open && std::ranges::any_of(segments, in_place)))) {
      payload = std::as_bytes(std::span(list_).first(segments.size()));
      work.flags |= ipc::kList;
    }
    const std::uint8_t completions = work.verb == ipc::Verb::write && work.has(ipc::kNotice) ? 2 : 1;
    if (!pending_.has_room(completions, !payload.empty()) || !queues_.make_room(payload.size(), kPatience))
      return queues_.lost() ? Status::daemon_lost : Status::try_again;

    Entry& entry = pending_.open({context, work.peer(), Tag{work.name}, queues_.position(),
                                  ipc::last_kind_of(work.verb), completions, !payload.empty()},
                                 work.has(ipc::kFence));
    if (!direct) {
      if (const Status status = pending_.add_copy(entry, buffers, use == Use::open_both ? 2 : 1);
          status != Status::ok) {
        pending_.close(entry);
        return status;
      }
      if (use == Use::source) pending_.fill_copy(entry);
      if (use >= Use::open) work.offset = entry.own.size();
    }
    for (std::size_t index = 0, offset = 0; work.has(ipc::kList) && index < segments.size(); ++index) {
      const ConstBytes own = segments[index];
      list_[index] = window_.range_of(window_.reaches(own) ? own : entry.copy.subspan(offset, own.size()));
      offset += own.size();
    }
    work.buffer = window_.range_of(direct ? ConstBytes(segments[0]) : entry.copy);
    work.slot = pending_.entries().index_of(entry);
    queues_.post(work, payload);
    return Operation(pending_.entries().handle_of(entry));
  }

 private:
  // For a daemon that is stopped, or has no CPU.
  static constexpr Duration kPatience = std::chrono::seconds(1);

  QueuePair& queues_;
  PendingOps& pending_;
  ipc::Window window_;
  std::array<Range, kMaxSegments> list_;
};

}  // namespace tagwire::backends
