// Decides which bytes of an operation go through a bounce buffer, and copies them.
#include "engine/backends/queued/bounce/pending_ops.hpp"

namespace tagwire::backends {
namespace {

bool fetches(Kind kind) { return kind == Kind::read || kind == Kind::atomic; }
bool ends_by_itself(Kind kind) { return kind == Kind::send || kind == Kind::write || fetches(kind); }

}  // namespace

// Calls `visit(own, copy)` for each ordinary piece of the range.
template <class Visit>
void PendingOps::for_each_bounced(const Entry& entry, std::size_t offset, std::size_t size,
                                  Visit visit) const {
  entry.own.for_each_run(offset, size, [&](Bytes own) {
    if (!window_.reaches(base::segment_of(own.data(), own.size())))
      visit(own, entry.copy.subspan(offset, own.size()));
    offset += own.size();
  });
}

Status PendingOps::bounce(Entry& entry, base::WorkRequest& request) {
  using Data = base::VerbTraits::Data;
  base::Work& work = request.work;
  const Data data = base::traits_of(work.verb).data;
  const auto segments = request.segments();
  // A source is copied now, but a read's data is copied back only when it is reaped. So behind a fence, a
  // source must wait for the reads that fill it.
  if (data == Data::source && fenced_ &&
      std::ranges::any_of(segments, [this](Range each) { return is_being_fetched(each); }))
    return Status::try_again;
  if (!entry.own.attach(request, lists_)) return Status::try_again;

  // With separate halves for reading and writing, a load never undoes a write that is yet to be stored.
  const bool both = data == Data::open && (work.access() | Access::read_write) == work.access();
  const std::size_t size = entry.own.size() * (both ? 2 : 1);
  std::byte* const start = copies_.take(size);
  if (start == nullptr)
    return passing_copies_ > 0 && copies_.could_hold(size) ? Status::try_again : Status::overloaded;
  entry.copy = {start, size};
  passing_copies_ += ends_by_itself(entry.kind) ? 1 : 0;
  bounced_fetches_ += fetches(entry.kind) ? 1 : 0;

  if (data == Data::source)
    for_each_bounced(entry, 0, size, [](Bytes own, Bytes copy) { std::ranges::copy(own, copy.begin()); });
  if (data == Data::open) work.offset = entry.own.size();
  // The engine must use shared segments in place, in their turn among the other operations. A target or
  // region is bounced whole, since that happens at each use by a peer.
  if (data == Data::open ||
      std::ranges::none_of(segments, [this](Range each) { return window_.reaches(each); })) {
    if (work.has(base::Work::kList)) work.payload = 0;
    work.flags &= static_cast<std::uint8_t>(~base::Work::kList);
    work.buffer = base::segment_of(start, size);
    return Status::ok;
  }
  for (const std::byte* next = start; Range & segment : segments) {
    if (!window_.reaches(segment)) segment = base::segment_of(next, segment.length);
    next += segment.length;
  }
  return Status::ok;
}

void PendingOps::empty_copy(const Entry& entry, std::size_t offset, std::size_t size) const {
  for_each_bounced(entry, offset, size, [](Bytes own, Bytes copy) { std::ranges::copy(copy, own.begin()); });
}

bool PendingOps::is_being_fetched(Range segment) {
  const ConstBytes run = base::bytes_of(segment);
  bool overlaps = false;
  entries_.for_each([&](const Entry& other) {
    if (!fetches(other.kind)) return;
    for_each_bounced(other, 0, other.own.size(), [&](ConstBytes sink, ConstBytes /*copy*/) {
      overlaps |= run.data() < sink.data() + sink.size() && sink.data() < run.data() + run.size();
    });
  });
  return overlaps;
}

void PendingOps::free_copy(const Entry& entry) {
  copies_.give_back(entry.copy);
  passing_copies_ -= ends_by_itself(entry.kind) ? 1 : 0;
  if (fetches(entry.kind) && --bounced_fetches_ == 0) fenced_ = false;
}

}  // namespace tagwire::backends
